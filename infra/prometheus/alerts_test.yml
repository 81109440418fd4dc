# promtool test rules infra/prometheus/alerts_test.yml
# A sample a minute. Beside each series that must fire stands one that must not.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="driftrec", instance="gone"}', values: 1 0x10}
      - {series: 'up{job="driftrec", instance="restarted"}', values: 1x4 0 0 0 1 1 1 1}
      - {series: 'up{job="driftrec-gpu", instance="not asked for"}', values: 0x10}
    alert_rule_test:
      - alertname: DriftrecDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, job: driftrec, instance: gone}
            exp_annotations: {summary: gone does not answer.}

  - interval: 1m
    input_series:
      - {series: 'driftrec_reachable{instance="trainer", service="kafka"}', values: 1 0x5}
      - {series: 'driftrec_reachable{instance="trainer", service="store"}', values: 1x3 0 0 1}
      - {series: 'driftrec_api_reachable{instance="api", service="store"}', values: 0x5}
    alert_rule_test:
      - alertname: DriftrecCutOff
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: trainer, service: kafka}
            exp_annotations: {summary: trainer cannot reach its kafka.}
          - exp_labels: {severity: critical, instance: api, service: store}
            exp_annotations: {summary: api cannot reach its store.}

  - interval: 1m
    input_series:
      - {series: 'driftrec_checkpoint_timestamp_seconds{job="stuck"}', values: 60x10}
      - {series: 'driftrec_checkpoint_timestamp_seconds{job="saving"}', values: 0+60x10}
    alert_rule_test:
      - alertname: DriftrecCheckpointStale
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, job: stuck}
            exp_annotations: {summary: The store has been behind the trainer for over 5 minutes.}

  - interval: 1m
    input_series:
      - {series: 'driftrec_checkpoint_repairs_total{job="damaged"}', values: 0x65 1x5}
      - {series: 'driftrec_checkpoint_repairs_total{job="long ago"}', values: 0 1x70}
    alert_rule_test:
      - alertname: DriftrecStoreDamaged
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, job: damaged}
            exp_annotations:
              summary: The trainer found damage in its store and wrote the state again.

  - interval: 1m
    input_series:
      - {series: 'driftrec_lag_messages{job="slow"}', values: 0+2000x30}
      - {series: 'driftrec_lag_messages{job="catching up"}', values: 900000-2000x30}
      - {series: 'driftrec_lag_messages{job="keeping up"}', values: 20x30}
    alert_rule_test:
      - alertname: DriftrecFallingBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: slow}
            exp_annotations: {summary: The trainer has a backlog that is not shrinking.}

  - interval: 1m
    input_series:
      - {series: 'driftrec_rejected_total{job="all bad"}', values: 0+100x20}
      - {series: 'driftrec_events_total{job="all bad"}', values: 500x20}
      - {series: 'driftrec_rejected_total{job="few bad"}', values: 0+5x20}
      - {series: 'driftrec_events_total{job="few bad"}', values: 0+1000x20}
      - {series: 'driftrec_rejected_total{job="idle"}', values: 9x20}
      - {series: 'driftrec_events_total{job="idle"}', values: 9x20}
    alert_rule_test:
      - alertname: DriftrecRejects
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: all bad}
            exp_annotations: {summary: Over 1% of the input is rejected.}

  - interval: 1m
    input_series:
      - {series: 'driftrec_ratings_total{job="worse"}', values: 0+1000x40}
      - {series: 'driftrec_squared_error_total{job="worse", model="learner"}', values: 0+1100x40}
      - {series: 'driftrec_squared_error_total{job="worse", model="baseline"}', values: 0+1000x40}
      - {series: 'driftrec_ratings_total{job="level"}', values: 0+1000x40}
      - {series: 'driftrec_squared_error_total{job="level", model="learner"}', values: 0+1030x40}
      - {series: 'driftrec_squared_error_total{job="level", model="baseline"}', values: 0+1000x40}
      - {series: 'driftrec_ratings_total{job="few"}', values: 0+1x40}
      - {series: 'driftrec_squared_error_total{job="few", model="learner"}', values: 0+2x40}
      - {series: 'driftrec_squared_error_total{job="few", model="baseline"}', values: 0+1x40}
    alert_rule_test:
      - alertname: DriftrecWorseThanBaseline
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: worse}
            exp_annotations: {summary: The RMSE is over 2% above that of biases alone.}

  - interval: 1m
    input_series:
      - {series: 'driftrec_api_ready{instance="empty"}', values: 0x15}
      - {series: 'driftrec_api_ready{instance="started"}', values: 0x4 1x10}
    alert_rule_test:
      - alertname: DriftrecApiHasNoModel
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, instance: empty}
            exp_annotations: {summary: empty has no model to answer from.}

  - interval: 1m
    input_series:
      - series: 'driftrec_api_request_seconds_count{job="failing", route="/v1/events", status="503"}'
        values: 0+10x20
      - series: 'driftrec_api_request_seconds_count{job="failing", route="/v1/events", status="202"}'
        values: 0+90x20
      - series: 'driftrec_api_request_seconds_count{job="fine", route="/v1/events", status="422"}'
        values: 0+10x20
      - series: 'driftrec_api_request_seconds_count{job="fine", route="/readyz", status="503"}'
        values: 0+10x20
    alert_rule_test:
      - alertname: DriftrecApiErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: failing}
            exp_annotations: {summary: Over 5% of the API's requests fail.}

  - interval: 1m
    input_series:
      - series: 'driftrec_api_request_seconds_bucket{job="slow", route="/v1/recommendations", le="0.1"}'
        values: 0+950x20
      - series: 'driftrec_api_request_seconds_bucket{job="slow", route="/v1/recommendations", le="1"}'
        values: 0+1000x20
      - series: 'driftrec_api_request_seconds_bucket{job="slow", route="/v1/recommendations", le="+Inf"}'
        values: 0+1000x20
      - series: 'driftrec_api_request_seconds_bucket{job="fast", route="/v1/recommendations", le="0.1"}'
        values: 0+999x20
      - series: 'driftrec_api_request_seconds_bucket{job="fast", route="/v1/recommendations", le="+Inf"}'
        values: 0+1000x20
    alert_rule_test:
      - alertname: DriftrecApiSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: slow}
            exp_annotations: {summary: Over 1% of the recommendations take more than 100 ms.}

  - interval: 1m
    input_series:
      - {series: 'driftrec_shards{job="short", instance="a", shard="0"}', values: 2x15}
      - {series: 'driftrec_shards{job="short", instance="b", shard="1"}', values: 2 stale}
      - {series: 'driftrec_shards{job="spared", instance="a", shard="0"}', values: 2x15}
      - {series: 'driftrec_shards{job="spared", instance="b", shard="1"}', values: 2 stale}
      - {series: 'driftrec_shards{job="spared", instance="c"}', values: 2 2 stale}
      - {series: 'driftrec_shards{job="spared", instance="c", shard="1"}', values: _ _ 2x13}
    alert_rule_test:
      - alertname: DriftrecShardHasNoTrainer
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, job: short}
            exp_annotations: {summary: A shard is not being learned.}

  - interval: 1m
    input_series:
      - {series: 'driftrec_api_shards_down{instance="alone"}', values: 0 1x5}
      - {series: 'driftrec_api_shards_down{instance="restarted"}', values: 0x3 1 0}
    alert_rule_test:
      - alertname: DriftrecShardNotServed
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, instance: alone}
            exp_annotations: {summary: alone gives fallback lists for 1 shard(s).}
