import re

from shell import DEPLOY


def test_the_alerts_pass_their_unit_tests(promtool):
    promtool("test", "rules", "alerts.test.yaml")


def test_every_alert_has_a_unit_test():
    alerts = re.findall(r"- alert: (\w+)", (DEPLOY / "chart/monitoring/alerts.yaml").read_text())
    assert set(alerts) == set(re.findall(r"alertname: (\w+)", (DEPLOY / "tests/alerts.test.yaml").read_text()))
