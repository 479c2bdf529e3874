//! What the choice between scopes asks of one scope's inventory.

use std::sync::Arc;

use bulkhead_proto::v1::Instance;

use super::{
    Inventory, Query, ReadOptions,
    sought::{Sought, is_candidate},
};
use crate::{
    caller::Caller,
    error::{Code, Error},
};

impl Inventory {
    /// Marks every instance with the scope's name. It must come before the first read.
    pub fn name_scope(&self, name: &str) {
        name.clone_into(&mut self.0.state.lock().store.scope);
    }

    /// Whether it was terminated when last seen, however long ago. `None` if it is not held.
    pub fn has_ended(&self, id: &str) -> Option<bool> {
        self.0.state.lock().store.has_ended(id)
    }

    /// The instances that could answer the query when last seen, however long ago.
    pub fn last_matches(&self, query: Query) -> Vec<Arc<Instance>> {
        let shared = &*self.0;
        let Ok(sought) = Sought::of(query, &shared.naming, &*shared.cloud) else {
            return Vec::new();
        };
        let state = shared.state.lock();
        let seen = state.store.listed(&sought, state.started_at).into_iter();
        (seen.map(|answer| answer.instance))
            .filter(|instance| is_candidate(instance, &shared.cloud.profile().network_id))
            .collect()
    }

    /// The ID of some member of the cluster, if a read that begins now shows any.
    pub async fn any_member(&self, caller: &Caller) -> Result<Option<String>, Error> {
        let member = {
            let state = self.0.state.lock();
            let mut members = state.store.members(state.started_at, "");
            members.next().map(|member| member.unpack().id)
        };
        // One known member costs a place in a batch, where a listing may cost many pages.
        if let Some(id) = member {
            let query = Query::ProviderId(id.clone());
            match self.get(query, ReadOptions::fresh(), caller).await {
                Ok(answer) if answer.instance.member => return Ok(Some(id)),
                Err(unknown) if unknown.code() != Code::NotFound => return Err(unknown),
                _ => {}
            }
        }
        let page = self.list("", 1, ReadOptions::fresh()).await?;
        Ok(page.instances.first().map(|member| member.unpack().id))
    }
}
