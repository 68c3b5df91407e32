//! Three nodes on three real members of etcd. These need `etcd`, and the feature `cluster`.

mod faults;
mod growth;
mod rig;
mod using;
