package cloud

import (
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"bulkhead.internal/client/bulkheadv1"
)

// inScopes gives a Cloud with the scopes default and partner in north, and far in south.
func inScopes(t *testing.T) routes {
	in := func(regions ...string) *bulkheadv1.Naming {
		naming := &bulkheadv1.Naming{ProviderIdPatterns: []string{`^x://(?:(?P<region>[a-z]+)/)?(?P<id>m\d+)$`}, Regions: regions}
		for _, region := range regions {
			naming.NodeNamePatterns = append(naming.NodeNamePatterns, `^host\.`+region+`$`)
		}
		return naming
	}
	scopes, err := compileScopes(&bulkheadv1.GetIdentityResponse{Scopes: []*bulkheadv1.Scope{
		{Name: "default", Naming: in("north")}, {Name: "partner", Naming: in("north")}, {Name: "far", Naming: in("south")},
	}})
	if err != nil {
		t.Fatal(err)
	}
	naming, err := compileNaming(in("north", "south"))
	if err != nil {
		t.Fatal(err)
	}
	return routes{&Cloud{naming: naming, scopes: scopes}}
}

func TestTheRegionOfAnIDOrANameNarrowsItsScopes(t *testing.T) {
	cloud := inScopes(t)
	for node, want := range map[*v1.Node][]string{
		node("a", "x://north/m1"): {"default", "partner"},
		node("a", "x://south/m1"): {"far"},
		node("a", "x://m1"):       {"default", "partner", "far"},
		node("a", "x://east/m1"):  nil,
		node("host.south", ""):    {"far"},
		node("host", ""):          {"default", "partner", "far"},
	} {
		if got := cloud.scopesOf(node); !slices.Equal(got, want) {
			t.Errorf("%s %s: %v", node.Name, node.Spec.ProviderID, got)
		}
	}
}

func TestARouteIsRightInItsOwnScopeAndPresumedInOneThatCannotBeRead(t *testing.T) {
	cloud := inScopes(t)
	networked := func(node *v1.Node) *v1.Node {
		node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeNetworkUnavailable, Status: v1.ConditionFalse}}
		return node
	}
	nodes := []*v1.Node{
		networked(node("whole", "x://north/m1", "10.1.1.0/24")),
		networked(node("half", "x://north/m2", "10.1.2.0/24")),
		networked(node("partner", "x://north/m3", "10.1.3.0/24")),
		networked(node("unread", "x://south/m4", "10.1.4.0/24")),
		node("unread and new", "x://south/m5", "10.1.5.0/24"),
	}
	to := func(id string) *bulkheadv1.Route {
		return &bulkheadv1.Route{Destination: "10.1." + id + ".0/24", InstanceId: "m" + id}
	}
	listed := mergeTables([]*bulkheadv1.RouteTable{
		{Scope: "default", Routes: []*bulkheadv1.Route{to("1"), to("2")}},
		{Scope: "default", Routes: []*bulkheadv1.Route{to("1")}},
		{Scope: "partner", Routes: []*bulkheadv1.Route{to("3")}},
	}, nodes, cloud.naming)
	var targets []string
	for _, route := range append(listed, cloud.presumedRoutes(nodes, []string{"far"}, listed)...) {
		targets = append(targets, string(route.TargetNode))
	}
	if !slices.Equal(targets, []string{"whole", "partner", "unread"}) {
		t.Errorf("listed %v", targets)
	}
}

func TestAProviderThatLacksANodesScopeCannotFindItAbsent(t *testing.T) {
	cloud, _ := (&fakeProvider{}).start(t)
	for scope, want := range map[string]bool{"west": true, "partner": false} {
		absent := node("a", "x://m1")
		absent.Annotations = map[string]string{scopeAnnotation: scope}
		// The first answer begins the grace.
		instances{cloud}.InstanceExists(t.Context(), absent)
		exists, err := instances{cloud}.InstanceExists(t.Context(), absent)
		if gone := !exists && err == nil; gone != want {
			t.Errorf("%s: %v, %v", scope, exists, err)
		}
	}
}
