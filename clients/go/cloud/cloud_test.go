package cloud

import (
	"errors"
	"maps"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"bulkhead.internal/client/bulkheadv1"
)

func testNaming(t *testing.T) *naming {
	naming, err := compileNaming(&bulkheadv1.Naming{
		ProviderIdPatterns: []string{`^x://(?:(?P<region>[a-z]+)/)?(?P<id>m\d+)$`},
		Regions:            []string{"north"},
		NodeNamePatterns:   []string{`^host-\d+$`},
	})
	if err != nil {
		t.Fatal(err)
	}
	return naming
}

func node(name, providerID string, podCIDRs ...string) *v1.Node {
	return &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.NodeSpec{ProviderID: providerID, PodCIDRs: podCIDRs}}
}

func TestOnlyOurNodesAreJudged(t *testing.T) {
	joining := func(name string) *v1.Node {
		tainted := node(name, "")
		tainted.Spec.Taints = []v1.Taint{{Key: cloudproviderapi.TaintExternalCloudProvider}}
		return tainted
	}
	ignored := node("ignored", "x://m1")
	ignored.Labels = map[string]string{ignoreLabel: "true"}
	for node, want := range map[*v1.Node]bool{
		node("ours", "x://north/m1"):         true,
		node("no-region", "x://m1"):          true,
		node("other-region", "x://south/m1"): false,
		node("other-cloud", "kwok:m1"):       false,
		node("host-1", ""):                   false,
		joining("host-2"):                    true,
		joining("laptop"):                    false,
		ignored:                              false,
	} {
		if testNaming(t).isJudged(node) != want {
			t.Errorf("%s: want %v", node.Name, want)
		}
	}
}

func TestARunOfAbsencesIsBrokenByAnAnswerOrAReadySpell(t *testing.T) {
	silent := node("silent", "x://m1")
	absences, start := newAbsences(time.Hour, func() uint64 { return 1 }), time.Now()
	expect := func(at, want time.Duration) {
		t.Helper()
		if got := start.Add(at).Sub(absences.add(silent, start.Add(at)).first); got != want {
			t.Errorf("at %v the run is %v, not %v", at, got, want)
		}
	}
	expect(0, 0)
	expect(time.Minute, time.Minute)
	// A caller with a long period is no break.
	expect(time.Hour, time.Hour)
	absences.reset(silent.UID)
	expect(2*time.Hour, 0)
	silent.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, LastTransitionTime: metav1.Now()}}
	expect(2*time.Hour+time.Second, 0)
	expect(3*time.Hour, time.Hour-time.Second)
	expect(30*time.Hour, 0)
}

func TestAbsenceDoesNotCountWhileTheProviderIsBlind(t *testing.T) {
	absences, start := newAbsences(time.Minute, func() uint64 { return 1 }), time.Now()
	for _, step := range []struct {
		at, maxAge        time.Duration
		sees, blind, gone bool
	}{
		{at: 0},
		{at: 65, maxAge: 5, blind: true},
		{at: 100, maxAge: 30, sees: true},
		{at: 105, sees: true},
		{at: 164, sees: true},
		{at: 166, maxAge: 1, sees: true, gone: true},
	} {
		var maxAge time.Duration
		err := absences.confirm(node("silent", "x://m1"), start.Add(step.at*time.Second), func(asked time.Duration) (bool, error) {
			maxAge = asked
			return step.sees, nil
		}, func() bool { return true })
		if (err == nil) != step.gone || errors.Is(err, errBlind) != step.blind || maxAge != step.maxAge*time.Second {
			t.Errorf("after %d s: %v, by a listing of up to %v", step.at, err, maxAge)
		}
	}
}

func TestTablesAreMergedSoThatTheCallerMendsThem(t *testing.T) {
	common := []*bulkheadv1.Route{
		{Destination: "0.0.0.0/0", Target: "gateway"},
		{Destination: "10.1.1.0/24", InstanceId: "m1"},
		{Destination: "10.1.2.0/24", InstanceId: "m2", Blackhole: true},
		{Destination: "10.1.4.0/24", InstanceId: "m1"},
		{Destination: "10.1.5.0/24", InstanceId: "m5"},
	}
	onlyOnce := []*bulkheadv1.Route{{Destination: "10.1.3.0/24", InstanceId: "m3"}, {Destination: "10.1.9.0/24", InstanceId: "m9"}}
	tables := []*bulkheadv1.RouteTable{{Routes: common}, {Routes: append(onlyOnce, common...)}}
	nodes := []*v1.Node{
		node("right", "x://m1", "10.1.1.0/24"),
		node("stopped", "x://m2", "10.1.2.0/24"),
		node("half", "x://m3", "10.1.3.0/24"),
		node("wrong-target", "x://m4", "10.1.4.0/24"),
		node("foreign", "kwok:5", "10.1.5.0/24"),
	}
	got := map[string]string{}
	for _, route := range mergeTables(tables, nodes, testNaming(t)) {
		if !route.Blackhole {
			got[route.DestinationCIDR] = string(route.TargetNode)
		}
	}
	if want := map[string]string{"10.1.1.0/24": "right", "10.1.2.0/24": "stopped", "10.1.9.0/24": ""}; !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
