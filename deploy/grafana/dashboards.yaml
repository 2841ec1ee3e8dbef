apiVersion: 1
providers:
  - name: cil
    type: file
    options:
      path: /etc/grafana/dashboards
