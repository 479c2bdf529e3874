//! The user's tags on an existing load balancer.

use bulkhead_provider_core::cloud::{CloudError, balancing::Failure};

use super::{
    actions::v1,
    annotations as key,
    api::{classic, request},
    model::{Pairs, join},
    problems::blame,
    visit::Visit,
    wish::Wish,
};

impl Visit {
    /// A Classic load balancer gains those that it lacks. An NLB, which has an `arn`, does not.
    pub async fn ensure_tags(&self, wish: &Wish, arn: Option<&str>) -> Result<(), Failure> {
        let (known, ours) = (&self.view.tags, self.tags(&Pairs::new(), true));
        let mut missing = wish.tags.clone();
        missing.retain(|key, _| !ours.contains_key(key));
        if missing.is_empty() {
            if !known.is_read() {
                known.offer(self.since(), Pairs::new());
            }
            return Ok(());
        }
        // Where tags cannot be read, those that the Service had when first seen count as there.
        let read = async {
            let assumed = if known.is_read() {
                known.value()
            } else {
                missing.clone()
            };
            let read = self.elb.if_allowed(v1::DESCRIBE_TAGS, self.read_tags(arn));
            Ok(read.await?.unwrap_or(assumed))
        };
        let mut tags = self.recall(known, read).await?;
        missing.retain(|key, value| tags.get(key) != Some(value));
        if missing.is_empty() {
            return Ok(());
        }
        let keys = join(missing.keys());
        if arn.is_some() {
            let why = format!("an NLB gets its tags only when it is made, so it differs in {keys}");
            self.not_in_effect(key::TAGS, why);
            return Ok(());
        }
        let add = self.elb.api.v1.add_tags().load_balancer_names(self.name());
        let request = request!(add.set_tags(Some(classic::tags(&missing)?)));
        let change = self.change(v1::ADD_TAGS, format!("set the tags {keys}"));
        let added = self.write(known, change, request).await;
        added.map_err(|error| blame(key::TAGS, error))?;
        tags.edit(|tags| tags.extend(missing));
        Ok(())
    }

    async fn read_tags(&self, arn: Option<&str>) -> Result<Pairs, CloudError> {
        let (api, ticket) = (&self.elb.api, self.pass.ticket());
        let found = match arn {
            Some(arn) => api.network_tags(&ticket, vec![arn.to_owned()]).await?,
            None => {
                api.classic_tags(&ticket, vec![self.name().to_owned()])
                    .await?
            }
        };
        Ok(found.into_values().next().unwrap_or_default())
    }
}
