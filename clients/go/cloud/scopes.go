package cloud

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"

	"bulkhead.internal/client/bulkheadv1"
)

// Once one scope's tables are read, the others' have this much longer.
const scopePatience = 3 * time.Second

// An instance of any scope but the first has this annotation, and its Node keeps it.
const scopeAnnotation = "bulkhead.internal/scope"

// scope is one account and region of a provider that has several.
type scope struct {
	name   string
	naming *naming
}

func compileScopes(identity *bulkheadv1.GetIdentityResponse) ([]scope, error) {
	var scopes []scope
	for _, given := range identity.GetScopes() {
		naming, err := compileNaming(given.GetNaming())
		if err != nil {
			return nil, err
		}
		scopes = append(scopes, scope{given.GetName(), naming})
	}
	return scopes, nil
}

// Scopes are the provider's accounts and regions. It is empty if the provider has one.
func (c *Cloud) Scopes() []*bulkheadv1.Scope { return slices.Clone(c.identity.GetScopes()) }

// scopesOf names the scopes that could hold the Node's instance, by its providerID or its name.
func (c *Cloud) scopesOf(node *v1.Node) []string {
	var names []string
	for _, scope := range c.scopes {
		byName := node.Spec.ProviderID == "" && (scope.naming.givesOut(node.Name) || !c.naming.givesOut(node.Name))
		if byName || scope.naming.instanceID(node.Spec.ProviderID) != "" {
			names = append(names, scope.name)
		}
	}
	return names
}

// checkScopeOf fails if the provider lacks the scope that the Node's instance was found in. It asks
// afresh, since the replica that answers now may not be the one that the Cloud began with.
func (c *Cloud) checkScopeOf(ctx context.Context, node *v1.Node) error {
	name, isFurther := node.Annotations[scopeAnnotation]
	if !isFurther {
		return nil
	}
	identity, err := c.provider.GetIdentity(ctx, &bulkheadv1.GetIdentityRequest{})
	if err != nil {
		return fmt.Errorf("and the provider's scopes are not known: %w", err)
	}
	if !slices.ContainsFunc(identity.GetScopes(), func(scope *bulkheadv1.Scope) bool { return scope.GetName() == name }) {
		return fmt.Errorf("but it is in scope %.63q, which this provider lacks", name)
	}
	return nil
}

// readTables also names the scopes that gave none. It fails only if all of them did.
func (c routes) readTables(ctx context.Context) (tables []*bulkheadv1.RouteTable, unread []string, err error) {
	if len(c.scopes) == 0 {
		response, err := c.provider.ListRoutes(ctx, &bulkheadv1.ListRoutesRequest{})
		return response.GetTables(), nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	responses, failures := make([]*bulkheadv1.ListRoutesResponse, len(c.scopes)), make([]error, len(c.scopes))
	var reads sync.WaitGroup
	for i, scope := range c.scopes {
		reads.Add(1)
		go func() {
			defer reads.Done()
			responses[i], failures[i] = c.provider.ListRoutes(ctx, &bulkheadv1.ListRoutesRequest{Scope: scope.name})
			if failures[i] == nil {
				time.AfterFunc(scopePatience, cancel)
			}
		}()
	}
	reads.Wait()
	for i, scope := range c.scopes {
		tables = append(tables, responses[i].GetTables()...)
		if failures[i] != nil {
			unread = append(unread, scope.name)
		}
	}
	if len(unread) == len(c.scopes) {
		return nil, nil, errors.Join(failures...)
	}
	return tables, unread, nil
}

// presumedRoutes are those of Nodes that have a network and may be of an unread scope. Otherwise the
// route controller would try to make them, fail, and take the Nodes' network for unavailable.
func (c routes) presumedRoutes(nodes []*v1.Node, unread []string, listed []*cloudprovider.Route) []*cloudprovider.Route {
	isListed := map[string]bool{}
	for _, route := range listed {
		isListed[string(route.TargetNode)+" "+route.DestinationCIDR] = true
	}
	isUnread := func(name string) bool { return slices.Contains(unread, name) }
	var presumed []*cloudprovider.Route
	for _, node := range nodes {
		if len(unread) == 0 || !hasNetwork(node) || !slices.ContainsFunc(c.scopesOf(node), isUnread) {
			continue
		}
		for _, cidr := range node.Spec.PodCIDRs {
			if !isListed[node.Name+" "+cidr] {
				presumed = append(presumed, &cloudprovider.Route{Name: cidr, DestinationCIDR: cidr, TargetNode: types.NodeName(node.Name)})
			}
		}
	}
	return presumed
}

func hasNetwork(node *v1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(condition v1.NodeCondition) bool {
		return condition.Type == v1.NodeNetworkUnavailable && condition.Status == v1.ConditionFalse
	})
}
