package cloud

import (
	"context"
	"errors"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	cloudprovider "k8s.io/cloud-provider"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"bulkhead.internal/client"
	pb "bulkhead.internal/client/bulkheadv1"
)

// fakeBalancing gives the answers that a test has stored, and lists no load balancer.
type fakeBalancing struct {
	pb.UnimplementedIdentityServiceServer
	pb.UnimplementedLoadBalancerServiceServer

	result   atomic.Pointer[pb.SyncLoadBalancersResponse]
	deletion atomic.Pointer[pb.DeleteLoadBalancerResponse]
	synced   atomic.Pointer[pb.SyncLoadBalancersRequest]
	deleted  atomic.Bool
}

func (*fakeBalancing) GetIdentity(context.Context, *pb.GetIdentityRequest) (*pb.GetIdentityResponse, error) {
	return &pb.GetIdentityResponse{
		Capabilities:                   []pb.Capability{pb.Capability_CAPABILITY_LOAD_BALANCERS},
		Naming:                         &pb.Naming{ProviderIdPatterns: []string{`^x://(?P<id>m\d+)$`}},
		LoadBalancerAnnotationPrefixes: []string{"x/"},
	}, nil
}

func (*fakeBalancing) PlanLoadBalancers(context.Context, *pb.PlanLoadBalancersRequest) (*pb.PlanLoadBalancersResponse, error) {
	return &pb.PlanLoadBalancersResponse{Plans: []*pb.LoadBalancerPlan{{NodeLabelKeys: []string{"pool"}}}}, nil
}

func (f *fakeBalancing) SyncLoadBalancers(request *pb.SyncLoadBalancersRequest, stream grpc.ServerStreamingServer[pb.SyncLoadBalancersResponse]) error {
	f.synced.Store(request)
	return stream.Send(f.result.Load())
}

func (f *fakeBalancing) DeleteLoadBalancer(_ context.Context, request *pb.DeleteLoadBalancerRequest) (*pb.DeleteLoadBalancerResponse, error) {
	f.deleted.CompareAndSwap(false, !request.GetDryRun())
	return f.deletion.Load(), nil
}

func (*fakeBalancing) ListLoadBalancers(context.Context, *pb.ListLoadBalancersRequest) (*pb.ListLoadBalancersResponse, error) {
	return &pb.ListLoadBalancersResponse{}, nil
}

func startBalancing(t *testing.T, options Options, nodes ...*v1.Node) (*fakeBalancing, *Cloud) {
	answers := &fakeBalancing{}
	answers.result.Store(&pb.SyncLoadBalancersResponse{
		State: pb.LoadBalancerState_LOAD_BALANCER_STATE_READY, Addresses: []*pb.LoadBalancerAddress{{Hostname: "lb.example"}},
	})
	answers.deletion.Store(&pb.DeleteLoadBalancerResponse{Gone: true})
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	must(t, err)
	server := grpc.NewServer()
	pb.RegisterIdentityServiceServer(server, answers)
	pb.RegisterLoadBalancerServiceServer(server, answers)
	go server.Serve(listener)
	provider, err := client.New(client.Options{Endpoint: "unix:" + socket})
	must(t, err)
	t.Cleanup(func() { provider.Close(); server.Stop() })
	cloud, err := New(t.Context(), provider, options)
	must(t, err)

	kube := fake.NewSimpleClientset()
	for _, node := range nodes {
		must(t, kube.Tracker().Add(node))
	}
	factory := informers.NewSharedInformerFactory(kube, 0)
	cloud.SetInformers(factory)
	factory.Start(t.Context().Done())
	factory.WaitForCacheSync(t.Context().Done())
	return answers, cloud
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func web(port int32) *v1.Service {
	return &v1.Service{
		ObjectMeta: metav1.ObjectMeta{UID: "u-1", Namespace: "shop", Name: "web"},
		Spec:       v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{{Protocol: "TCP", Port: port, NodePort: 30080}}},
	}
}

var serving = Options{LoadBalancers: true}

func TestLoadBalancersAreOffUnlessAsked(t *testing.T) {
	for _, asked := range []bool{false, true} {
		_, cloud := startBalancing(t, Options{LoadBalancers: asked})
		if balancer, ok := cloud.LoadBalancer(); ok != asked || (balancer != nil) != asked {
			t.Errorf("asked %v: %v, %v", asked, balancer, ok)
		}
	}
}

func TestTheSpecHoldsTheServiceAndOnlyTheCloudsAnnotations(t *testing.T) {
	answers, cloud := startBalancing(t, serving)
	service := web(80)
	service.Annotations = map[string]string{"x/type": "nlb", "other": "1", v1.AnnotationLoadBalancerSourceRangesKey: " 10.0.0.0/8, oops"}
	service.Spec.ExternalTrafficPolicy, service.Spec.HealthCheckNodePort = "Local", 31000
	status, err := cloud.balancers.EnsureLoadBalancer(t.Context(), "prod", service, nil)
	must(t, err)
	want := &pb.LoadBalancerSpec{
		Uid: "u-1", Namespace: "shop", Name: "web", ClusterName: "prod",
		Ports:        []*pb.ServicePort{{Protocol: "TCP", Port: 80, NodePort: 30080}},
		SourceRanges: []string{"10.0.0.0/8", "oops"},
		LocalTraffic: true, HealthCheckNodePort: 31000,
		Annotations: map[string]string{"x/type": "nlb"},
	}
	if sent := answers.synced.Load(); !proto.Equal(sent.GetSpecs()[0], want) || status.Ingress[0].Hostname != "lb.example" {
		t.Errorf("%v gave %v", sent, status)
	}
}

func TestAPartialListOfNodesRemovesOnlyThoseThatAreExcluded(t *testing.T) {
	labelled := func(name, id, key, value string) *v1.Node {
		made := node(name, id)
		made.Labels = map[string]string{key: value, "unasked": "1"}
		return made
	}
	tainted := func(name, id string) *v1.Node {
		made := node(name, id)
		made.Spec.Taints = []v1.Taint{{Key: toBeDeletedTaint}}
		return made
	}
	named := labelled("named", "x://m1", "pool", "edge")
	ignored := labelled("ignored", "x://m2", ignoreLabel, "true")
	padded := node("padded", "x://m"+strings.Repeat("1", 1<<20))
	answers, cloud := startBalancing(t, serving, named, ignored, padded,
		node("joined-since", "x://m3"), tainted("tainted-since", "x://m4"), tainted("doomed", "x://m5"),
		labelled("excluded", "x://m6", v1.LabelNodeExcludeBalancers, ""),
	)
	eligible := []*v1.Node{named, ignored, padded, node("tainted-since", "x://m4"), node("ahead", "x://m7")}
	_, err := cloud.balancers.EnsureLoadBalancer(t.Context(), "", web(80), eligible)
	must(t, err)

	roles := map[pb.BackendRole][]string{}
	for _, sent := range answers.synced.Load().GetNodes() {
		roles[sent.GetRole()] = append(roles[sent.GetRole()], sent.GetName())
		slices.Sort(roles[sent.GetRole()])
		if len(sent.GetProviderId()) > maxIDLength || (len(sent.GetLabels()) == 1) != (sent.GetName() == "named") {
			t.Errorf("%s has the labels %v, and an ID of %d bytes", sent.GetName(), sent.GetLabels(), len(sent.GetProviderId()))
		}
	}
	want := map[pb.BackendRole][]string{
		pb.BackendRole_BACKEND_ROLE_SERVING:     {"ahead", "named"},
		pb.BackendRole_BACKEND_ROLE_EXCLUDED:    {"doomed", "excluded"},
		pb.BackendRole_BACKEND_ROLE_UNSPECIFIED: {"ignored", "joined-since", "padded", "tainted-since"},
	}
	if !maps.EqualFunc(roles, want, slices.Equal) {
		t.Errorf("%v", roles)
	}

	answers.synced.Store(nil)
	cloud.nodes = nil
	if _, err := cloud.balancers.EnsureLoadBalancer(t.Context(), "", web(80), eligible); err == nil || answers.synced.Load() != nil {
		t.Errorf("without the other Nodes: %v", err)
	}
}

func TestEachStateIsToldAsTheServiceControllerExpects(t *testing.T) {
	answers, cloud := startBalancing(t, serving)
	service := web(80)
	service.Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{{Hostname: "old.example"}}
	ensure := func(state pb.LoadBalancerState) (*v1.LoadBalancerStatus, error) {
		answers.result.Store(&pb.SyncLoadBalancersResponse{
			State: state, RetryAfter: durationpb.New(7 * time.Second),
			Errors: []*pb.LoadBalancerProblem{{Field: "x/cert", Message: "no such certificate"}},
		})
		return cloud.balancers.EnsureLoadBalancer(t.Context(), "", service, nil)
	}
	if status, err := ensure(pb.LoadBalancerState_LOAD_BALANCER_STATE_READY); err != nil || status.Ingress[0].Hostname != "old.example" {
		t.Errorf("ready, with no address: %v, %v", status, err)
	}
	if _, err := ensure(pb.LoadBalancerState_LOAD_BALANCER_STATE_NOT_SERVED); err != cloudprovider.ImplementedElsewhere {
		t.Errorf("not served: %v", err)
	}
	if _, err := ensure(pb.LoadBalancerState_LOAD_BALANCER_STATE_FAILED); err == nil || err.Error() != "x/cert: no such certificate" {
		t.Errorf("failed: %v", err)
	}
	for _, state := range []pb.LoadBalancerState{pb.LoadBalancerState_LOAD_BALANCER_STATE_IN_PROGRESS, 99} {
		var retry *cloudproviderapi.RetryError
		if _, err := ensure(state); !errors.As(err, &retry) || retry.RetryAfter() != 7*time.Second {
			t.Errorf("%v: %v", state, err)
		}
	}
}

func TestLeftoversExistUntilTheyAreGone(t *testing.T) {
	answers, cloud := startBalancing(t, serving)
	denied := []*pb.LoadBalancerProblem{{Message: "denied"}}
	for name, test := range map[string]struct {
		answer        *pb.DeleteLoadBalancerResponse
		exists, fails bool
	}{
		"nothing":  {answer: &pb.DeleteLoadBalancerResponse{Gone: true}},
		"leftover": {answer: &pb.DeleteLoadBalancerResponse{Changes: []*pb.LoadBalancerChange{{}}}, exists: true},
		"unknown":  {answer: &pb.DeleteLoadBalancerResponse{Errors: denied}, fails: true},
	} {
		answers.deletion.Store(test.answer)
		answers.deleted.Store(false)
		_, exists, err := cloud.balancers.GetLoadBalancer(t.Context(), "", web(80))
		if exists != test.exists || (err != nil) != test.fails || answers.deleted.Load() {
			t.Errorf("%s: %v, %v", name, exists, err)
		}
		err = cloud.balancers.EnsureLoadBalancerDeleted(t.Context(), "", web(80))
		if (err == nil) != test.answer.GetGone() || !answers.deleted.Load() {
			t.Errorf("deleting %s: %v", name, err)
		}
	}
}

func TestALateUpdateUndoesNoEditAndNoDeletion(t *testing.T) {
	deleting := web(443)
	deleting.DeletionTimestamp = &metav1.Time{}
	for name, end := range map[string]func(*balancers) error{
		"deleted": func(b *balancers) error { return b.EnsureLoadBalancerDeleted(t.Context(), "", deleting) },
		"found gone": func(b *balancers) error {
			_, _, err := b.GetLoadBalancer(t.Context(), "", deleting)
			return err
		},
	} {
		answers, cloud := startBalancing(t, serving)
		_, err := cloud.balancers.EnsureLoadBalancer(t.Context(), "", web(443), nil)
		must(t, err)
		must(t, cloud.balancers.UpdateLoadBalancer(t.Context(), "", web(80), nil))
		if port := answers.synced.Swap(nil).GetSpecs()[0].GetPorts()[0].GetPort(); port != 443 {
			t.Errorf("the update sent port %d", port)
		}
		must(t, end(cloud.balancers))
		err = cloud.balancers.UpdateLoadBalancer(t.Context(), "", web(443), nil)
		if err == nil || answers.synced.Load() != nil || len(cloud.balancers.turns.byUID) > 0 {
			t.Errorf("%s: %v, with %d remembered", name, err, len(cloud.balancers.turns.byUID))
		}
	}
}

func TestANewConnectionTrustsNoEarlierRead(t *testing.T) {
	known := &freshness{epoch: 1, since: time.Now().Add(-time.Hour)}
	if old, fresh := known.maxAge(1), known.maxAge(2); old != oldestRead || fresh != 0 {
		t.Errorf("%v, then %v", old, fresh)
	}
}
