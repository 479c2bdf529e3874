package cloud

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"

	"bulkhead.internal/client"
	"bulkhead.internal/client/bulkheadv1"
)

// The provider takes no longer ID, so no instance has one.
const maxIDLength = 512

// routes shows all the cluster's tables as the one that cloudprovider.Routes knows. The cluster
// is the provider's, so the name that each method is given is not used.
type routes struct{ *Cloud }

func (c routes) ListRoutes(ctx context.Context, _ string) ([]*cloudprovider.Route, error) {
	tables, unread, err := c.readTables(ctx)
	if err != nil {
		return nil, err
	}
	nodes, err := c.allNodes()
	if err != nil {
		return nil, err
	}
	listed := mergeTables(tables, nodes, c.naming)
	listed = append(listed, c.presumedRoutes(nodes, unread, listed)...)
	listed = slices.DeleteFunc(listed, func(route *cloudprovider.Route) bool { return c.skips(route.DestinationCIDR) })
	// The route controller calls a Node's network available only if each pod CIDR has a route.
	for _, node := range nodes {
		for _, cidr := range node.Spec.PodCIDRs {
			if c.skips(cidr) {
				listed = append(listed, &cloudprovider.Route{Name: cidr, DestinationCIDR: cidr, TargetNode: types.NodeName(node.Name)})
			}
		}
	}
	return listed, nil
}

func (c routes) CreateRoute(ctx context.Context, _, _ string, route *cloudprovider.Route) error {
	destination, err := netip.ParsePrefix(route.DestinationCIDR)
	if err != nil || c.skips(route.DestinationCIDR) {
		return err
	}
	if destination.Addr().Is6() && !c.can(bulkheadv1.Capability_CAPABILITY_IPV6_ROUTES) {
		return fmt.Errorf("the provider makes no IPv6 routes on %s; if something else routes %s, set SkipIPv6Routes", c.ProviderName(), destination)
	}
	nodes, err := c.currentNodes(ctx)
	if err != nil {
		return err
	}
	index := slices.IndexFunc(nodes, func(node *v1.Node) bool { return node.Name == string(route.TargetNode) })
	if index < 0 || nodes[index].Spec.ProviderID == "" || c.naming.isForeign(nodes[index]) {
		return fmt.Errorf("node %q has no providerID of this cloud", route.TargetNode)
	}
	wanted := &bulkheadv1.WantedRoute{Destination: route.DestinationCIDR, ProviderId: nodes[index].Spec.ProviderID}
	request := c.syncRequest([]netip.Prefix{destination}, slices.Delete(nodes, index, index+1), wanted)
	return c.provider.Sync(ctx, request, func(result *bulkheadv1.SyncRoutesResponse) error {
		return client.ItemErr(result.GetError())
	})
}

func (c routes) DeleteRoute(ctx context.Context, _ string, route *cloudprovider.Route) error {
	destination, err := netip.ParsePrefix(route.DestinationCIDR)
	if err != nil || c.skips(route.DestinationCIDR) {
		return err
	}
	return c.deletions.delete(ctx, destination, c.deleteAll)
}

// deleteAll charges a route's failure only to the destinations that cover it.
func (c routes) deleteAll(ctx context.Context, destinations []netip.Prefix) map[netip.Prefix]error {
	failures := map[netip.Prefix]error{}
	nodes, err := c.currentNodes(ctx)
	if err == nil {
		err = c.provider.Sync(ctx, c.syncRequest(destinations, nodes), func(result *bulkheadv1.SyncRoutesResponse) error {
			settled, err := netip.ParsePrefix(result.GetDestination())
			for _, destination := range destinations {
				if destination.Overlaps(settled) && destination.Bits() <= settled.Bits() {
					failures[destination] = cmp.Or(failures[destination], client.ItemErr(result.GetError()))
				}
			}
			return err
		})
	}
	for _, destination := range destinations {
		failures[destination] = cmp.Or(failures[destination], err)
	}
	return failures
}

func (c routes) skips(cidr string) bool {
	return c.skipsIPv6 && strings.Contains(cidr, ":")
}

// syncRequest settles these destinations. As a scope they cover narrower ones too, so it spares
// those of the bystanders.
func (c routes) syncRequest(scope []netip.Prefix, bystanders []*v1.Node, wanted ...*bulkheadv1.WantedRoute) *bulkheadv1.SyncRoutesRequest {
	request := &bulkheadv1.SyncRoutesRequest{Routes: wanted}
	for _, destination := range scope {
		request.Scope = append(request.Scope, destination.Masked().String())
	}
	for _, node := range bystanders {
		for _, cidr := range node.Spec.PodCIDRs {
			if prefix, err := netip.ParsePrefix(cidr); err == nil && slices.ContainsFunc(scope, prefix.Overlaps) {
				request.Keep = append(request.Keep, cidr)
			}
		}
		// The bare ID, since a providerID may be padded to any length.
		if id := c.naming.instanceID(node.Spec.ProviderID); id != "" && len(id) <= maxIDLength && c.naming.isForeign(node) {
			request.KeepProviderIds = append(request.KeepProviderIds, id)
		}
	}
	return request
}

// currentNodes are the Nodes that a change must spare.
func (c routes) currentNodes(ctx context.Context) ([]*v1.Node, error) {
	if c.liveNodes == nil {
		return c.allNodes()
	}
	return c.liveNodes.get(ctx)
}

// mergeTables lists a Node's route only if every table of some scope has it right, so that
// otherwise the caller creates it, which also replaces a wrong target. A route that no Node wants
// is listed if any table has it, so that the caller deletes it.
func mergeTables(tables []*bulkheadv1.RouteTable, nodes []*v1.Node, naming *naming) []*cloudprovider.Route {
	type key struct {
		destination netip.Prefix
		instanceID  string
		scope       string
	}
	tablesWith, tablesIn := map[key]int{}, map[string]int{}
	unwanted := map[netip.Prefix]*cloudprovider.Route{}
	for _, table := range tables {
		tablesIn[table.GetScope()]++
		for _, route := range table.GetRoutes() {
			destination, err := netip.ParsePrefix(route.GetDestination())
			if err == nil && (route.GetInstanceId() != "" || route.GetBlackhole()) {
				tablesWith[key{destination, route.GetInstanceId(), table.GetScope()}]++
				unwanted[destination] = &cloudprovider.Route{
					Name: route.GetDestination(), DestinationCIDR: route.GetDestination(), Blackhole: route.GetBlackhole(),
				}
			}
		}
	}
	var merged []*cloudprovider.Route
	for _, node := range nodes {
		instanceID := naming.instanceID(node.Spec.ProviderID)
		for _, cidr := range node.Spec.PodCIDRs {
			destination, _ := netip.ParsePrefix(cidr)
			delete(unwanted, destination.Masked())
			// A stopped Node's route is a blackhole too, but is not shown as one: it must stay.
			for scope, count := range tablesIn {
				if instanceID != "" && tablesWith[key{destination.Masked(), instanceID, scope}] == count {
					merged = append(merged, &cloudprovider.Route{Name: cidr, DestinationCIDR: cidr, TargetNode: types.NodeName(node.Name)})
					break
				}
			}
		}
	}
	for _, route := range unwanted {
		merged = append(merged, route)
	}
	return merged
}
