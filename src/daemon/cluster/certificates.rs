//! Making and reading the certificates by which nodes, and etcd, know each other.

use std::{
    fs::{self, DirBuilder, File},
    io::Write,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};

use crate::model::{Node, check_node_name};

const AUTHORITY: &str = "ca";

/// In PEM.
pub struct Credentials {
    pub authority: Vec<u8>,
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

impl Credentials {
    pub fn read(folder: &Path, node: &Node) -> Result<Self> {
        let read = |path: PathBuf| {
            let advice = || format!("cannot read {}; `duly cluster certs` makes it", path.display());
            fs::read(&path).with_context(advice)
        };
        let ((authority, _), (certificate, key)) = (files(folder, AUTHORITY), files(folder, node.as_str()));
        Ok(Self { authority: read(authority)?, certificate: read(certificate)?, key: read(key)? })
    }
}

/// Makes a certificate in `folder` for each `NAME` or `NAME=HOST,…` that has none, and an authority if there is none.
/// Returns the files made.
pub fn make(folder: &Path, nodes: &[String]) -> Result<Vec<PathBuf>> {
    let nodes: Vec<Vec<_>> = nodes.iter().map(|node| node.split(['=', ',']).map(String::from).collect()).collect();
    for names in &nodes {
        check_node_name(&names[0]).map_err(|fault| anyhow!(fault))?;
        ensure!(names[0] != AUTHORITY, "a node cannot be called {AUTHORITY:?}: those files are the authority's");
    }
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut made = Vec::new();
    let (certificate, key) = files(folder, AUTHORITY);
    if !certificate.exists() {
        let (mut authority, key) = (named("duly cluster", Vec::new())?, KeyPair::generate()?);
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        made.extend(save(folder, AUTHORITY, &authority.self_signed(&key)?.pem(), &key)?);
    }
    let read = |path: &Path| fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()));
    let authority = Issuer::from_ca_cert_pem(&read(&certificate)?, KeyPair::from_pem(&read(&key)?)?)?;
    for names in nodes.iter().filter(|names| !files(folder, &names[0]).0.exists()) {
        let (mut node, key) = (named(&names[0], names.clone())?, KeyPair::generate()?);
        node.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        made.extend(save(folder, &names[0], &node.signed_by(&key, &authority)?.pem(), &key)?);
    }
    Ok(made)
}

fn named(name: &str, hosts: Vec<String>) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}

/// The certificate and the key.
fn files(folder: &Path, name: &str) -> (PathBuf, PathBuf) {
    (folder.join(format!("{name}.pem")), folder.join(format!("{name}.key")))
}

fn save(folder: &Path, name: &str, certificate: &str, key: &KeyPair) -> Result<[PathBuf; 2]> {
    let (certificate_file, key_file) = files(folder, name);
    for (path, text, mode) in
        [(&key_file, key.serialize_pem().as_str(), 0o600), (&certificate_file, certificate, 0o644)]
    {
        let file = File::options().write(true).create_new(true).mode(mode).open(path);
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok([certificate_file, key_file])
}
