//! The scopes that the flags give, from their settings to their start.

use std::sync::Arc;

use anyhow::{Context, bail};
use bulkhead_provider_core::{
    Provider, Scopes,
    budget::{Budget, Caller},
    cloud::{Profile, scope::FIRST_SCOPE},
};
use prometheus_client::registry::Registry;
use tokio::task::JoinSet;

use crate::{clouds::CloudSettings, flags::Flags, pool::Pool};

/// A scope that has yet to start.
pub struct Planned {
    pub name: String,
    pub settings: CloudSettings,
    pub budget: Arc<Budget>,
    pub pool: Option<Pool>,
}

/// Reads and checks the settings of every scope, and calls nothing. The first comes first.
pub fn plan(
    flags: &Flags,
    registry: &mut Registry,
    tasks: &mut JoinSet<()>,
) -> anyhow::Result<Vec<Planned>> {
    let mut all = vec![(FIRST_SCOPE.to_owned(), flags.cloud.load()?)];
    for warning in all[0].1.warnings() {
        tracing::warn!("{warning}");
    }
    for scope in flags.cloud.further_scopes()? {
        let settings = (all[0].1.for_scope(&scope)).with_context(|| flag(&scope.name))?;
        all.push((scope.name, settings));
    }
    let (pool, (_, first_account)) = (flags.pool.load()?, all[0].1.whereabouts());
    let (are_several, mut planned) = (all.len() > 1, Vec::new());
    for (name, settings) in all {
        let (shares, file) = flags.budget.load(settings.actions())?;
        let registry = labelled(registry, are_several.then_some(&name));
        let budget = Budget::new(shares, settings.actions(), registry);
        if are_several {
            budget.name_scope(&name);
        }
        if let Some(file) = file {
            tasks.spawn(file.follow(budget.clone()));
        }
        let pool = match settings.whereabouts().1 {
            account if account == first_account => pool.clone(),
            account => pool.as_ref().map(|it| it.of_another_account(account)),
        };
        planned.push(Planned {
            name,
            settings,
            budget,
            pool,
        });
    }
    if let Some(excess) = pool.and_then(|_| planned[0].budget.pool_excess()) {
        tracing::warn!("{excess}. Lower --pool-share, --read-share or --write-share");
    }
    check_apart(&places(&planned))?;
    Ok(planned)
}

/// Only the first scope may call its cloud here, and only for what the settings leave open.
pub async fn start(
    planned: Vec<Planned>,
    flags: &Flags,
    registry: &mut Registry,
    tasks: &mut JoinSet<()>,
) -> anyhow::Result<Scopes> {
    let (are_several, mut places) = (planned.len() > 1, places(&planned));
    let (mut first, mut providers) = (None::<Profile>, Vec::new());
    for mut scope in planned {
        let ticket = scope.budget.ticket(Caller::background());
        let cloud = match &first {
            None => scope.settings.connect(&ticket).await?,
            Some(first) => {
                scope.settings.join(first);
                (scope.settings.connect(&ticket).await).with_context(|| flag(&scope.name))?
            }
        };
        let (profile, name) = (cloud.profile(), are_several.then_some(&scope.name));
        if first.is_none() {
            places[0].region = Some(profile.region.clone());
            check_apart(&places)?;
            first = Some(profile.clone());
        }
        tracing::info!(
            version = env!("CARGO_PKG_VERSION"),
            scope = name,
            cloud = profile.cloud,
            region = profile.region,
            cluster = profile.cluster_id,
            network = profile.network_id,
            "starting"
        );
        if let Some(pool) = scope.pool {
            tasks.spawn(pool.join(scope.budget.clone(), cloud.clone()));
        }
        let (interval, registry) = (flags.refresh_interval, labelled(registry, name));
        let provider = Provider::start(cloud, scope.budget, interval, registry, tasks)?;
        providers.push((scope.name, provider));
    }
    Scopes::new(providers)
}

fn labelled<'a>(registry: &'a mut Registry, scope: Option<&String>) -> &'a mut Registry {
    match scope {
        Some(name) => registry.sub_registry_with_label(("scope".into(), name.clone().into())),
        None => registry,
    }
}

fn flag(name: &str) -> String {
    format!("--scope name={name}")
}

struct Place {
    name: String,
    region: Option<String>,
    /// `None` is that of the provider's own credentials.
    account: Option<String>,
}

fn places(planned: &[Planned]) -> Vec<Place> {
    Vec::from_iter(planned.iter().map(|scope| {
        let (name, (region, account)) = (scope.name.clone(), scope.settings.whereabouts());
        Place {
            name,
            region,
            account,
        }
    }))
}

/// Two scopes in one place would spend one account's limits twice.
fn check_apart(places: &[Place]) -> anyhow::Result<()> {
    for (at, place) in places.iter().enumerate() {
        let is_same = |it: &&Place| (&it.region, &it.account) == (&place.region, &place.account);
        if let (Some(earlier), Some(region)) = (places[..at].iter().find(is_same), &place.region) {
            bail!(
                "{}: it repeats scope {}, which is the same account in {region}. A scope is one \
                 account in one region",
                flag(&place.name),
                earlier.name
            );
        }
    }
    Ok(())
}
