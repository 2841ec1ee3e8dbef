"""The queries of the Grafana dashboard."""

import json
import math

from shell import DEPLOY, wait_for

DASHBOARD = json.loads((DEPLOY / "chart/monitoring/dashboard.json").read_text())
# The rows named after an algorithm are its own, and so are these.
OWNERS = {"cil_value_loss": "PPO", "cil_critic_loss": "SAC", "cil_replay_table_bytes": "SAC"}


def queries(algorithm):
    """Those that a run of PPO or SAC must answer, with Grafana's variables filled in."""
    row = None
    for panel in DASHBOARD["panels"]:
        row = panel["title"] if panel["type"] == "row" else row
        for query in (target["expr"] for target in panel.get("targets", [])):
            owner = next((owner for metric, owner in OWNERS.items() if metric in query), row)
            if owner == algorithm or owner not in ("PPO", "SAC"):
                yield query.replace("$job", "cil").replace("$__rate_interval", "20s")


def wait_for_data(project, algorithm):
    """Until every query has had a finite value, as its panel would show."""
    empty = set(queries(algorithm))

    def all_answered():
        for query in list(empty):
            if any(map(math.isfinite, project.query(f"last_over_time(({query})[15m:2s])"))):
                empty.remove(query)
        return not empty

    wait_for(empty, all_answered)
