//! Finds out what the policy allows. OCI has no dry run, so only reads can be tried.

use bulkhead_proto::v1::{Capability, Instance, Permission, PermissionCheck};
use bulkhead_provider_core::cloud::{Action, ErrorKind, Ticket};
use futures::future::join_all;

use crate::{
    actions::*,
    api::{Call, instances_in},
    http::HIDDEN,
    oci::Oci,
};

const EVERY_DUTY: &str = "every duty";

impl Oci {
    pub(crate) async fn try_every_read(
        &self,
        ticket: &Ticket,
        sample: Option<&Instance>,
    ) -> Vec<PermissionCheck> {
        let mut reads = Vec::new();
        for compartment in &self.compartments {
            let attachments = Call::get(LIST_VNIC_ATTACHMENTS, &["vnicAttachments"]);
            for list in [
                instances_in(compartment),
                attachments.with("compartmentId", compartment),
            ] {
                reads.push((list.with("limit", "1"), EVERY_DUTY, READ_INSTANCES));
            }
        }
        let vcn = &self.profile.network_id;
        if !vcn.is_empty() {
            reads.push((Call::get(GET_VCN, &["vcns", vcn]), EVERY_DUTY, READ_NETWORK));
        }
        if let Some(Instance { id, interfaces, .. }) = sample {
            reads.push((
                Call::get(GET_INSTANCE, &["instances", id]),
                EVERY_DUTY,
                READ_INSTANCES,
            ));
            let vnic = interfaces
                .first()
                .map(|it| Call::get(GET_VNIC, &["vnics", &it.id]));
            reads.extend(vnic.map(|call| (call, EVERY_DUTY, READ_NETWORK)));
        }
        for table in &self.route_table_ids {
            reads.push((
                Call::get(GET_ROUTE_TABLE, &["routeTables", table]),
                "routes",
                READ_NETWORK,
            ));
        }
        let tried = reads
            .iter()
            .map(|(call, duty, grant)| self.try_read(ticket, call, duty, grant));
        let mut checks = join_all(Vec::from_iter(tried)).await;

        let writes = [
            (
                Capability::Ipv4Routes,
                UPDATE_ROUTE_TABLE,
                "routes",
                MANAGE_ROUTES,
            ),
            (Capability::Ipv4Routes, UPDATE_VNIC, "routes", USE_VNICS),
            (Capability::Tags, UPDATE_INSTANCE, "tagging", USE_INSTANCES),
            (
                Capability::Terminate,
                TERMINATE_INSTANCE,
                "node-termination",
                MANAGE_INSTANCES,
            ),
        ];
        let enabled = writes.into_iter().filter(|write| self.can(write.0));
        checks.extend(enabled.map(|(_, action, duty, grant)| PermissionCheck {
            detail: "not tried: OCI has no dry run".to_owned(),
            fix: format!("see that the provider's policy allows it to {grant}"),
            ..check(action, duty, Permission::Unspecified)
        }));
        checks
    }

    async fn try_read(
        &self,
        ticket: &Ticket,
        call: &Call<'_>,
        duty: &str,
        grant: &str,
    ) -> PermissionCheck {
        let Err(error) = self.api.send(ticket, call).await else {
            return check(call.action, duty, Permission::Allowed);
        };
        let (permission, fix) = match error.kind {
            _ if error.code == HIDDEN => (
                Permission::Denied,
                format!("check the OCIDs in the cloud-config, and allow the provider to {grant}"),
            ),
            ErrorKind::Denied => (
                Permission::Denied,
                "check the provider's credentials and its clock".to_owned(),
            ),
            _ => (Permission::Unspecified, "try again".to_owned()),
        };
        PermissionCheck {
            detail: error.to_string(),
            unanswered: permission == Permission::Unspecified && error.kind != ErrorKind::Rejected,
            fix,
            ..check(call.action, duty, permission)
        }
    }
}

fn check(action: Action, duty: &str, permission: Permission) -> PermissionCheck {
    PermissionCheck {
        action: action.name.to_owned(),
        needed_for: duty.to_owned(),
        permission: permission.into(),
        ..PermissionCheck::default()
    }
}
