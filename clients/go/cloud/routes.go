package cloud

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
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
	response, err := c.provider.ListRoutes(ctx, &bulkheadv1.ListRoutesRequest{})
	if err != nil {
		return nil, err
	}
	nodes, err := c.allNodes()
	if err != nil {
		return nil, err
	}
	return mergeTables(response.GetTables(), nodes, c.naming), nil
}

func (c routes) CreateRoute(ctx context.Context, _, _ string, route *cloudprovider.Route) error {
	nodes, err := c.currentNodes(ctx)
	if err != nil {
		return err
	}
	index := slices.IndexFunc(nodes, func(node *v1.Node) bool { return node.Name == string(route.TargetNode) })
	if index < 0 || nodes[index].Spec.ProviderID == "" || c.naming.isForeign(nodes[index]) {
		return fmt.Errorf("node %q has no providerID of this cloud", route.TargetNode)
	}
	wanted := &bulkheadv1.WantedRoute{Destination: route.DestinationCIDR, ProviderId: nodes[index].Spec.ProviderID}
	return c.sync(ctx, route.DestinationCIDR, slices.Delete(nodes, index, index+1), wanted)
}

func (c routes) DeleteRoute(ctx context.Context, _ string, route *cloudprovider.Route) error {
	nodes, err := c.currentNodes(ctx)
	if err != nil {
		return err
	}
	return c.sync(ctx, route.DestinationCIDR, nodes)
}

// sync settles one destination. As a scope it covers narrower ones too, so it spares those of
// the bystanders.
func (c routes) sync(ctx context.Context, destination string, bystanders []*v1.Node, wanted ...*bulkheadv1.WantedRoute) error {
	scope, err := netip.ParsePrefix(destination)
	if err != nil {
		return err
	}
	request := &bulkheadv1.SyncRoutesRequest{Scope: []string{scope.Masked().String()}, Routes: wanted}
	for _, node := range bystanders {
		for _, cidr := range node.Spec.PodCIDRs {
			if prefix, err := netip.ParsePrefix(cidr); err == nil && prefix.Overlaps(scope) {
				request.Keep = append(request.Keep, cidr)
			}
		}
		// The bare ID, since a providerID may be padded to any length.
		if id := c.naming.instanceID(node.Spec.ProviderID); id != "" && len(id) <= maxIDLength && c.naming.isForeign(node) {
			request.KeepProviderIds = append(request.KeepProviderIds, id)
		}
	}
	return c.provider.Sync(ctx, request, func(result *bulkheadv1.SyncRoutesResponse) error {
		return client.ItemErr(result.GetError())
	})
}

// currentNodes are the Nodes that a change must spare.
func (c routes) currentNodes(ctx context.Context) ([]*v1.Node, error) {
	if c.liveNodes == nil {
		return c.allNodes()
	}
	return c.liveNodes.get(ctx)
}

func (c routes) allNodes() ([]*v1.Node, error) {
	if c.nodes == nil {
		return nil, errors.New("routes need Cloud.SetInformers")
	}
	if !c.nodes.Informer().HasSynced() {
		return nil, errors.New("the list of Nodes has not synced")
	}
	return c.nodes.Lister().List(labels.Everything())
}

// mergeTables lists a Node's route only if every table has it right, so that otherwise the caller
// creates it, which also replaces a wrong target. A route that no Node wants is listed if any
// table has it, so that the caller deletes it.
func mergeTables(tables []*bulkheadv1.RouteTable, nodes []*v1.Node, naming *naming) []*cloudprovider.Route {
	type key struct {
		destination netip.Prefix
		instanceID  string
	}
	tablesWith := map[key]int{}
	unwanted := map[netip.Prefix]*cloudprovider.Route{}
	for _, table := range tables {
		for _, route := range table.GetRoutes() {
			destination, err := netip.ParsePrefix(route.GetDestination())
			if err == nil && (route.GetInstanceId() != "" || route.GetBlackhole()) {
				tablesWith[key{destination, route.GetInstanceId()}]++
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
			if instanceID != "" && tablesWith[key{destination.Masked(), instanceID}] == len(tables) {
				merged = append(merged, &cloudprovider.Route{Name: cidr, DestinationCIDR: cidr, TargetNode: types.NodeName(node.Name)})
			}
		}
	}
	for _, route := range unwanted {
		merged = append(merged, route)
	}
	return merged
}
