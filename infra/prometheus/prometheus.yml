global:
  scrape_interval: 2s  # the learners get over a drift in seconds
  evaluation_interval: 15s

rule_files: [alerts.yml]

# A job is one pipeline. All but the first are down unless their profile runs.
scrape_configs:
  - job_name: driftrec
    static_configs: [{targets: ["trainer:9464", "api:8000"]}]
  - job_name: driftrec-movielens
    static_configs: [{targets: ["trainer-movielens:9464", "api-movielens:8000"]}]
  - job_name: driftrec-gpu
    static_configs: [{targets: ["trainer-gpu:9464"]}]
  - job_name: driftrec-shards
    static_configs:
      - targets: ["trainer-a:9464", "trainer-b:9464", "trainer-c:9464"]
      - targets: ["api-shard-0:8000", "api-shard-1:8000"]
