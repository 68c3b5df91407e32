//! `MAILTO` and `MAILFROM`, as a notify command.

use std::collections::BTreeMap;

use crate::model::Command;

/// Mails through sendmail, as cron does. Nothing if there is no address.
pub fn command(variables: &BTreeMap<String, String>) -> Option<String> {
    let addresses = |name| {
        let expanded = variables.get(name).map(|value| expand(value, variables)).unwrap_or_default();
        Vec::from_iter(expanded.split([',', ' ']).filter(|address| !address.is_empty()).map(quote))
    };
    let to = Some(addresses("MAILTO").join(" ")).filter(|to| !to.is_empty())?;
    let from = addresses("MAILFROM").first().map(|from| format!(" -f {from}")).unwrap_or_default();
    Some(format!(r#"{{ printf 'Subject: %s\n\n' "$DULY_SUMMARY"; cat; }} | /usr/sbin/sendmail -i{from} -- {to}"#))
}

/// Stands for the owner's name, which only the notify command's shell knows. No crontab that is read holds a NUL.
const OWNER: &str = "\0";

/// cronie expands `$NAME` and `${NAME}` in addresses, and leaves a name that is not set as it is.
fn expand(text: &str, variables: &BTreeMap<String, String>) -> String {
    let mut pieces = text.split('$');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let bare = piece.split_at(piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len()));
        let (name, rest) = piece.strip_prefix('{').and_then(|piece| piece.split_once('}')).unwrap_or(bare);
        let value =
            if matches!(name, "USER" | "LOGNAME") { Some(OWNER) } else { variables.get(name).map(String::as_str) };
        match value.filter(|value| expanded.len() + value.len() <= super::MAX_VARIABLE_BYTES) {
            Some(value) => expanded.extend([value, rest]),
            None => expanded.extend(["$", piece]),
        }
    }
    expanded
}

/// As one word for the shell.
fn quote(address: &str) -> String {
    let literal =
        |text: &str| if text.is_empty() { String::new() } else { Command::Exact(vec![text.into()]).to_string() };
    Vec::from_iter(address.split(OWNER).map(literal)).join("\"$LOGNAME\"")
}
