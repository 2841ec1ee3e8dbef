# Values for the prometheus-adapter chart, which serves cil_actors_wanted to the autoscalers of every run.
rules:
  external:
    # Found by a series of the replay, and 0 without a learner, so that actors scale down after the Job has ended.
    - seriesQuery: cil_replay_bytes{namespace!=""}
      name: { matches: ^cil_replay_bytes$, as: cil_actors_wanted }
      resources:
        overrides:
          namespace: { resource: namespace }
      metricsQuery: max(cil_actors_wanted{<<.LabelMatchers>>}) or vector(0)
