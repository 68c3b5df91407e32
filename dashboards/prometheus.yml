# A whole configuration for Prometheus. To use your own, copy the two lists into it.
# The daemon listens on this address if its configuration has `metrics = "127.0.0.1:9717"`.

scrape_configs:
  - job_name: duly
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:9717"]

rule_files:
  - alerts.yml
