//! Real nodes on a real etcd. These need `etcd`, and the feature `cluster`.

mod faults;
mod growth;
mod keys;
mod logs;
mod nodes;
mod proxy;
mod rig;
mod space;
mod storage;
mod upgrade;
mod using;
