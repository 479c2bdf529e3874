//! The inventory's listing: for each compartment, its VNIC attachments and its pages of instances.

use std::sync::Arc;

use bulkhead_provider_core::cloud::{CloudError, Page, Ticket, paging::next_token};

use crate::{
    actions::READ_INSTANCES,
    api::{instances_in, needs_policy},
    http::HIDDEN,
    model::Machine,
    network::Freshness,
    oci::{Listing, Oci},
};

const MAX_LEARNT: usize = 32;

impl Oci {
    /// A token is the compartment's place in the order, a colon, and OCI's token if there is one.
    pub(crate) async fn next_page(
        &self,
        ticket: &Ticket,
        token: Option<&str>,
    ) -> Result<Page, CloudError> {
        if token.is_none() {
            self.tidy();
        }
        let (place, page) = token.and_then(|it| it.split_once(':')).unwrap_or_default();
        let place: usize = place.parse().unwrap_or_default();
        let Some(compartment) = self.compartment_at(place) else {
            return Ok(Page::default());
        };
        let page = Some(page).filter(|page| !page.is_empty());
        let mut listed = match self.page_of(ticket, &compartment, page).await {
            Err(error) if error.code == HIDDEN && !self.compartments.contains(&compartment) => {
                self.listing.lock().idle.push(compartment);
                Page::default()
            }
            listed => listed?,
        };
        listed.next = match listed.next {
            Some(page) => Some(format!("{place}:{page}")),
            None => (self.compartment_at(place + 1)).map(|_| format!("{}:", place + 1)),
        };
        Ok(listed)
    }

    pub(crate) fn learn_compartment(&self, compartment: &String) {
        let Listing { learnt, idle, .. } = &mut *self.listing.lock();
        idle.retain(|other| other != compartment);
        let known = self.compartments.contains(compartment) || learnt.contains(compartment);
        if !known && learnt.len() < MAX_LEARNT {
            learnt.push(compartment.clone());
        }
    }

    async fn page_of(
        &self,
        ticket: &Ticket,
        compartment: &str,
        token: Option<&str>,
    ) -> Result<Page, CloudError> {
        let list = instances_in(compartment);
        let (mut machines, next): (Vec<Machine>, _) =
            (self.api.page(ticket, &list, token.map(str::to_owned)).await)
                .map_err(|error| needs_policy(error, READ_INSTANCES, compartment))?;
        if token.is_none() {
            let links = self.links(ticket, compartment, None).await?;
            let mut listing = self.listing.lock();
            if !links.values().any(|links| self.is_inside(links)) {
                listing.idle.push(compartment.to_owned());
            }
            listing.links = Arc::new(links);
        }
        let all_links = self.listing.lock().links.clone();
        let links_of = |machine: &Machine| match all_links.get(&machine.id) {
            Some(links) if !machine.is_ending() => links.as_slice(),
            _ => &[],
        };
        machines.retain(|machine| self.belongs(machine, links_of(machine)));
        let links: Vec<_> = machines.iter().map(links_of).collect();
        let wirings = self.wirings(ticket, &links, Freshness::Remembered).await?;
        let instances = machines.iter().zip(wirings);
        Ok(Page {
            instances: instances
                .map(|(machine, wiring)| self.translate(machine, wiring, true))
                .collect(),
            next: next_token(next, |next| token == Some(next))?,
        })
    }

    fn compartment_at(&self, place: usize) -> Option<String> {
        let learnt = &self.listing.lock().learnt;
        self.compartments.iter().chain(learnt).nth(place).cloned()
    }

    fn tidy(&self) {
        self.forget_unused();
        let Listing { learnt, idle, .. } = &mut *self.listing.lock();
        learnt.retain(|compartment| !idle.contains(compartment));
        idle.clear();
    }
}
