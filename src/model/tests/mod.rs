mod cron;
mod crontab;
mod jobs;
mod robustness;
