groups:
  - name: driftrec
    rules:
      - alert: DriftrecDown
        expr: up{job="driftrec"} == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer."}

      - alert: DriftrecCutOff
        expr: driftrec_reachable == 0 or driftrec_api_reachable == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot reach its {{ $labels.service }}."}

      - alert: DriftrecShardHasNoTrainer
        expr: >-
          max by (job) (driftrec_shards)
          > count by (job) (count by (job, shard) (driftrec_shards{shard!=""}))
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "A shard is not being learned."}

      - alert: DriftrecShardNotServed
        expr: driftrec_api_shards_down > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} gives fallback lists for {{ $value }} shard(s)."}

      - alert: DriftrecCheckpointStale
        expr: time() - driftrec_checkpoint_timestamp_seconds > 300
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The store has been behind the trainer for over 5 minutes."}

      - alert: DriftrecStoreDamaged
        expr: increase(driftrec_checkpoint_repairs_total[1h]) > 0
        labels: {severity: warning}
        annotations: {summary: The trainer found damage in its store and wrote the state again.}

      - alert: DriftrecFallingBehind
        expr: >-
          min_over_time(driftrec_lag_messages[5m]) > 1000
          and deriv(driftrec_lag_messages[5m]) >= 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The trainer has a backlog that is not shrinking."}

      - alert: DriftrecRejects
        expr: >-
          rate(driftrec_rejected_total[5m])
          / (rate(driftrec_rejected_total[5m]) + rate(driftrec_events_total[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Over 1% of the input is rejected."}

      - alert: DriftrecWorseThanBaseline
        expr: >-
          sqrt(
            rate(driftrec_squared_error_total{model="learner"}[15m])
            / ignoring (model) rate(driftrec_squared_error_total{model="baseline"}[15m])
          ) > 1.02
          and increase(driftrec_ratings_total[15m]) > 1000
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The RMSE is over 2% above that of biases alone."}

      - alert: DriftrecApiHasNoModel
        expr: driftrec_api_ready == 0
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has no model to answer from."}

      - alert: DriftrecApiErrors
        expr: >-
          sum by (job) (rate(driftrec_api_request_seconds_count{route=~"/v1/.*", status=~"5.."}[5m]))
          / sum by (job) (rate(driftrec_api_request_seconds_count{route=~"/v1/.*"}[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "Over 5% of the API's requests fail."}

      - alert: DriftrecApiSlow
        expr: >-
          histogram_quantile(0.99, sum by (job, le) (
            rate(driftrec_api_request_seconds_bucket{route="/v1/recommendations"}[5m])
          )) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Over 1% of the recommendations take more than 100 ms."}
