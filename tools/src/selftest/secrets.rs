//! Keeps the values of keys and secrets out of a report, which is meant to be published.
//! A variable holds one if its name says so. Each rank hides its own before it sends anything.

use std::cmp::Reverse;
use std::env;

const HIDDEN: &str = "<hidden>";
/// A Slingshot VNI and service are what an `auth_key` holds; a UUID is a job's key to opx and psm.
const SECRET_WORDS: [&str; 11] = [
    "KEY",
    "SECRET",
    "TOKEN",
    "PASSW",
    "CRED",
    "AUTH",
    "COOKIE",
    "VNI",
    "SVC_ID",
    "UUID",
    "PRECONDITION",
];
/// In free text, a shorter value cannot be told from an innocent number.
const SHORTEST: usize = 4;

/// The secret values in this process's environment.
pub struct Secrets(Vec<String>);

fn environment() -> impl Iterator<Item = (String, String)> {
    env::vars_os().map(|(name, value)| {
        (
            name.to_string_lossy().into(),
            value.to_string_lossy().into(),
        )
    })
}

fn is_secret(name: &str) -> bool {
    let name = name.to_uppercase();
    SECRET_WORDS.iter().any(|word| name.contains(word))
}

/// Every variable, but no secret's value.
pub fn censored_environment() -> impl Iterator<Item = (String, String)> {
    let secrets = Secrets::from_environment();
    environment().map(move |(name, value)| match is_secret(&name) {
        true => (name, HIDDEN.into()),
        false => (name, secrets.hide(&value)),
    })
}

impl Secrets {
    pub fn from_environment() -> Self {
        Self::among(environment())
    }

    fn among(variables: impl Iterator<Item = (String, String)>) -> Self {
        let mut values = Vec::new();
        for (_, value) in variables.filter(|(name, _)| is_secret(name)) {
            // A provider may print one item of a list, and output is read line by line.
            values.extend(value.split([',', '\n']).map(String::from));
            values.push(value);
        }
        values.retain(|value| value.len() >= SHORTEST);
        values.sort_by_key(|value| Reverse(value.len()));
        Self(values)
    }

    pub fn hide(&self, text: &str) -> String {
        let hide_one = |text: String, value: &String| text.replace(value, HIDDEN);
        self.0.iter().fold(text.into(), hide_one)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_whole_and_by_its_items_and_nothing_else_is() {
        let variables = [
            ("SLINGSHOT_VNIS", "4711,4712"),
            ("my_token", "4711-more"),
            ("FI_CXI_PROV_KEY_CACHE", "1"),
            ("FI_PROVIDER", "plait"),
        ];
        let variables = variables.map(|(name, value)| (name.into(), value.into()));
        let secrets = Secrets::among(variables.into_iter());
        assert_eq!(
            secrets.hide("plait: rank 1 has vni 4712 and 4711-more"),
            "plait: rank 1 has vni <hidden> and <hidden>"
        );
    }
}
