package cloud

import (
	"context"
	"errors"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"bulkhead.internal/client"
	"bulkhead.internal/client/bulkheadv1"
)

// fakeProvider lists one instance, and finds no other unless a fresh read is to show it.
type fakeProvider struct {
	bulkheadv1.UnimplementedIdentityServiceServer
	bulkheadv1.UnimplementedInstanceServiceServer
	bulkheadv1.UnimplementedRouteServiceServer

	freshReadFinds atomic.Bool
	synced         atomic.Pointer[bulkheadv1.SyncRoutesRequest]
}

func (*fakeProvider) GetIdentity(context.Context, *bulkheadv1.GetIdentityRequest) (*bulkheadv1.GetIdentityResponse, error) {
	return &bulkheadv1.GetIdentityResponse{Scopes: []*bulkheadv1.Scope{{Name: "default"}, {Name: "west"}}}, nil
}

func (f *fakeProvider) GetInstance(_ context.Context, request *bulkheadv1.GetInstanceRequest) (*bulkheadv1.GetInstanceResponse, error) {
	if request.MaxAge != nil && f.freshReadFinds.Load() {
		return &bulkheadv1.GetInstanceResponse{Instance: &bulkheadv1.Instance{Id: "m1"}}, nil
	}
	return nil, status.Error(codes.NotFound, "absent")
}

func (*fakeProvider) ListInstances(context.Context, *bulkheadv1.ListInstancesRequest) (*bulkheadv1.ListInstancesResponse, error) {
	return &bulkheadv1.ListInstancesResponse{Instances: []*bulkheadv1.Instance{{Id: "m0"}}}, nil
}

func (f *fakeProvider) SyncRoutes(request *bulkheadv1.SyncRoutesRequest, _ grpc.ServerStreamingServer[bulkheadv1.SyncRoutesResponse]) error {
	f.synced.Store(request)
	return nil
}

// start gives a Cloud with the shortest grace, and a way to restart its provider.
func (f *fakeProvider) start(t *testing.T) (*Cloud, func()) {
	socket := filepath.Join(t.TempDir(), "s")
	server := grpc.NewServer()
	restart := func() {
		server.Stop()
		listener, err := net.Listen("unix", socket)
		if err != nil {
			t.Fatal(err)
		}
		server = grpc.NewServer()
		bulkheadv1.RegisterIdentityServiceServer(server, f)
		bulkheadv1.RegisterInstanceServiceServer(server, f)
		bulkheadv1.RegisterRouteServiceServer(server, f)
		go server.Serve(listener)
	}
	restart()
	provider, err := client.New(client.Options{Endpoint: "unix:" + socket})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { provider.Close(); server.Stop() })
	return &Cloud{provider: provider, naming: testNaming(t), absences: newAbsences(time.Nanosecond, provider.Epoch)}, restart
}

func TestAbsenceNeedsOneConnectionAndALastRead(t *testing.T) {
	fake := &fakeProvider{}
	cloud, restart := fake.start(t)
	expectGone := func(when string, want bool) {
		t.Helper()
		exists, err := instances{cloud}.InstanceExists(t.Context(), node("a", "x://m1"))
		if gone := !exists && err == nil; gone != want {
			t.Errorf("%s: %v, %v", when, exists, err)
		}
	}
	expectGone("at first", false)
	expectGone("after the grace", true)

	restart()
	// A call of its own finds the new connection, so that no failed read ends the run.
	for range 5 {
		cloud.provider.ListInstances(t.Context(), &bulkheadv1.ListInstancesRequest{}, grpc.WaitForReady(true))
	}
	expectGone("on a new connection", false)
	expectGone("after another grace", true)

	fake.freshReadFinds.Store(true)
	expectGone("when the last read finds it", false)
}

func TestARouteIsDeletedOnlyOnACurrentListOfNodes(t *testing.T) {
	fake := &fakeProvider{}
	cloud, _ := fake.start(t)
	padded := node("padded", "x://m"+strings.Repeat("1", 1<<20))
	ignored := node("ignored", "x://north/m2")
	ignored.Labels = map[string]string{ignoreLabel: "true"}
	padded.Labels = ignored.Labels
	failure := errors.New("the API server is down")
	cloud.liveNodes = &liveNodes{list: func(context.Context) (*v1.NodeList, error) {
		return &v1.NodeList{Items: []v1.Node{*node("new", "x://m1", "10.1.1.0/24"), *padded, *ignored}}, failure
	}}
	remove := func() error {
		return routes{cloud}.DeleteRoute(t.Context(), "", &cloudprovider.Route{DestinationCIDR: "10.1.1.0/24"})
	}
	if err := remove(); !errors.Is(err, failure) || fake.synced.Load() != nil {
		t.Errorf("without a list: %v", err)
	}

	failure = nil
	err, sent := remove(), fake.synced.Load()
	if err != nil || !slices.Equal(sent.GetKeep(), []string{"10.1.1.0/24"}) || !slices.Equal(sent.GetKeepProviderIds(), []string{"m2"}) {
		t.Errorf("%v, keeping %v and %d instances", err, sent.GetKeep(), len(sent.GetKeepProviderIds()))
	}
}
