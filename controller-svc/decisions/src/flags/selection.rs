//! `--controllers`, read as upstream reads it.

/// Each controller's name, upstream's other name for it, and whether it is on by default.
const CONTROLLERS: [(&str, Option<&str>, bool); 8] = [
    ("cloud-node", Some("cloud-node-controller"), true),
    (
        "cloud-node-lifecycle",
        Some("cloud-node-lifecycle-controller"),
        true,
    ),
    ("route", Some("node-route-controller"), true),
    ("node-ipam", None, false),
    ("node-labels", None, false),
    ("node-termination", None, false),
    ("tagging", None, false),
    ("service", Some("service-lb-controller"), false),
];

pub(super) const NO_LOAD_BALANCERS: &str = "making no load balancers, since * does not include the service controller: \
     pass --controllers=*,service. Or keep the upstream controller running with --controllers=service, and give one \
     of the two its own Lease with --leader-elect-resource-name";

#[derive(clap::Args, Debug)]
pub struct Selection {
    /// Which of the controllers below to run: NAME turns one on, -NAME off, and * is the defaults
    #[arg(
        long,
        value_name = "LIST",
        default_value = "*",
        value_delimiter = ',',
        allow_hyphen_values = true
    )]
    controllers: Vec<String>,
}

impl Selection {
    /// The first mention wins, and `*` covers the defaults that have none.
    pub fn includes(&self, name: &str) -> bool {
        let mut mentions = self.mentions();
        match mentions.find(|(mention, _)| named(mention) == named(name)) {
            Some((_, on)) => on,
            None => named(name).is_some_and(|(_, by_default)| by_default && self.has_star()),
        }
    }

    /// Whether upstream, given this list, would have made load balancers that are not made here.
    pub(super) fn implies_load_balancers(&self) -> bool {
        self.has_star()
            && !self
                .mentions()
                .any(|(name, _)| named(name) == named("service"))
    }

    pub(super) fn check(&self) -> anyhow::Result<()> {
        for (name, on) in self.mentions() {
            if (name, on) != ("*", true) && named(name).is_none() {
                let known = CONTROLLERS.map(|(name, ..)| name).join(", ");
                anyhow::bail!("--controllers names {name:?}, which is none of {known}");
            }
        }
        Ok(())
    }

    fn has_star(&self) -> bool {
        self.mentions().any(|mention| mention == ("*", true))
    }

    /// Each name, and whether it is turned on.
    fn mentions(&self) -> impl Iterator<Item = (&str, bool)> {
        let items = self.controllers.iter().map(|item| item.trim());
        let items = items.filter(|item| !item.is_empty());
        items.map(|item| {
            item.strip_prefix('-')
                .map_or((item, true), |name| (name, false))
        })
    }
}

/// The names that `--controllers` takes.
pub(super) fn help() -> String {
    let lines = CONTROLLERS.map(|(name, alias, by_default)| {
        let state = if by_default { "on" } else { "off" };
        let alias = alias.map_or_else(String::new, |alias| format!("; also called {alias}"));
        format!("  {name:22}{state} by default{alias}")
    });
    format!("Controllers:\n{}", lines.join("\n"))
}

/// The controller's own name, and whether it is on by default.
fn named(mention: &str) -> Option<(&'static str, bool)> {
    let mut all = CONTROLLERS.into_iter();
    let (name, _, by_default) =
        all.find(|(name, alias, _)| *name == mention || *alias == Some(mention))?;
    Some((name, by_default))
}

#[cfg(test)]
mod tests {
    use crate::flags::Flags;

    #[test]
    fn the_first_mention_wins_and_aliases_count() {
        for (arguments, on) in [
            ("", true),
            ("--controllers=cloud-node-controller", true),
            ("--controllers -cloud-node-controller,*", false),
            ("--controllers=*,-cloud-node", false),
            ("--controllers=cloud-node,-cloud-node", true),
            ("--controllers=-service --controllers=*", true),
            ("--controllers=-service", false),
        ] {
            let flags = Flags::of(arguments).unwrap();
            assert_eq!(flags.controllers.includes("cloud-node"), on, "{arguments}");
        }
    }

    #[test]
    fn an_unknown_name_is_refused_with_the_known_ones() {
        let refusal = Flags::of("--controllers=nodeipam").unwrap_err();
        assert!(refusal.to_string().contains("cloud-node"));
    }

    #[test]
    fn load_balancers_are_made_only_when_named() {
        for (list, on) in [
            ("*", false),
            ("*,service", true),
            ("service-lb-controller", true),
        ] {
            let controllers = Flags::of(&format!("--controllers={list}"))
                .unwrap()
                .controllers;
            assert_eq!(controllers.includes("service"), on, "{list}");
            assert_eq!(controllers.implies_load_balancers(), !on, "{list}");
        }
    }
}
