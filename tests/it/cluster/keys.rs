//! Reading and writing a plain etcd's keys, as its administrator would.

use std::collections::BTreeMap;

use etcd_client::{AlarmAction, AlarmType, Client, Error, GetOptions};

use super::rig::Member;

impl Member {
    pub fn ask<T>(&self, request: impl AsyncFnOnce(Client) -> Result<T, Error>) -> Result<T, Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { request(Client::connect([&self.url], None).await?).await })
    }

    pub fn put(&self, key: &str, value: Vec<u8>) -> Result<(), Error> {
        self.ask(async |mut client| client.put(key, value, None).await.map(drop))
    }

    /// The keys with this prefix that no lease holds, each with the revision at which it last changed.
    pub fn keys(&self, prefix: &str) -> BTreeMap<String, i64> {
        let options = GetOptions::new().with_prefix().with_keys_only();
        let answer = self.ask(async |mut client| client.get(prefix, Some(options)).await).unwrap();
        let lasting = answer.kvs().iter().filter(|entry| entry.lease() == 0);
        lasting.map(|entry| (entry.key_str().unwrap().into(), entry.mod_revision())).collect()
    }

    pub fn has_alarm(&self) -> bool {
        let answer = self.ask(async |mut client| client.alarm(AlarmAction::Get, AlarmType::None, None).await);
        !answer.unwrap().alarms().is_empty()
    }
}
