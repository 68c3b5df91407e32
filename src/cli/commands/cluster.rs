//! `duly cluster`.

use anyhow::Result;
use hyper::Method;

use crate::{
    cli::{
        client::{Client, Request},
        render::output::note,
    },
    model::check_node_name,
};

pub const EXAMPLES: &str = "Example:\n  duly cluster remove gamma";

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Make an authority and a certificate for each node; what is in the folder already is kept
    #[cfg(feature = "cluster")]
    #[command(after_help = "Example:\n  duly cluster certs certs alpha=10.0.0.1 beta=10.0.0.2 gamma")]
    Certs {
        folder: std::path::PathBuf,
        /// A node's name and, if etcd is to use its certificate too, the addresses that etcd is reached at
        #[arg(required = true, value_name = "NAME[=HOST,…]")]
        nodes: Vec<String>,
    },
    /// Forget a node that has stopped, and shut it out until it is invited
    #[command(after_help = EXAMPLES)]
    Remove {
        #[arg(value_parser = node_name)]
        node: String,
        /// Even if it was running tasks: they count as lost, their locks are freed, and they may run again
        #[arg(long)]
        force: bool,
    },
    /// Let a node that was removed join again
    #[command(after_help = "Example:\n  duly cluster invite gamma")]
    Invite {
        #[arg(value_parser = node_name)]
        node: String,
    },
}

fn node_name(name: &str) -> Result<String, String> {
    check_node_name(name).map(|()| name.into())
}

pub fn main(command: Command, client: impl Fn() -> Result<Client>) -> Result<()> {
    match command {
        #[cfg(feature = "cluster")]
        Command::Certs { folder, nodes } => {
            for file in crate::daemon::make_certificates(&folder, &nodes)? {
                note!("Made {}", file.display());
            }
        }
        Command::Remove { node, force } => {
            client()?.call(&Request::new(Method::DELETE, format!("/v1/nodes/{node}?force={force}")))?;
            note!("Removed the node {node}.");
        }
        Command::Invite { node } => {
            client()?.call(&Request::new(Method::POST, format!("/v1/nodes/{node}/invite")))?;
            note!("The node {node} may join again.");
        }
    }
    Ok(())
}
