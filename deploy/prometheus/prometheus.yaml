global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  # One job is one run, here as in the chart.
  - job_name: cil
    static_configs:
      - targets: ["learner:9100"]
        labels: { role: learner }
      - targets: ["replay:9100"]
        labels: { role: replay }
    # Docker's DNS answers with every container of a service.
    dns_sd_configs:
      - names: [actor]
        type: A
        port: 9100
        refresh_interval: 5s
    relabel_configs:
      - source_labels: [__meta_dns_name]
        regex: (.+)
        target_label: role
