package client

import (
	"context"
	"errors"
	"net"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"bulkhead.internal/client/bulkheadv1"
)

// scripted fails its first calls with the given errors. The tests against the real provider are
// in tests/e2e.
type scripted struct {
	bulkheadv1.UnimplementedInstanceServiceServer
	failures []error
	calls    atomic.Int32
}

func (s *scripted) next() error {
	if call := int(s.calls.Add(1)); call <= len(s.failures) {
		return s.failures[call-1]
	}
	return nil
}

func (s *scripted) GetInstance(context.Context, *bulkheadv1.GetInstanceRequest) (*bulkheadv1.GetInstanceResponse, error) {
	return &bulkheadv1.GetInstanceResponse{Instance: &bulkheadv1.Instance{Id: "i-1"}}, s.next()
}

// WatchInstances knows only a filter's zones.
func (s *scripted) WatchInstances(request *bulkheadv1.WatchInstancesRequest, stream grpc.ServerStreamingServer[bulkheadv1.WatchInstancesResponse]) error {
	if err := s.next(); err != nil {
		return err
	}
	first := &bulkheadv1.WatchInstancesResponse{AppliedFilter: &bulkheadv1.InstanceFilter{Zones: request.GetFilter().GetZones()}}
	return errors.Join(stream.Send(first), stream.Send(&bulkheadv1.WatchInstancesResponse{}))
}

func serve(t *testing.T, failures ...error) (*Client, *scripted) {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	server, script := grpc.NewServer(), &scripted{failures: failures}
	bulkheadv1.RegisterInstanceServiceServer(server, script)
	go server.Serve(listener)
	t.Cleanup(server.Stop)
	client, err := New(Options{Endpoint: "unix:" + socket})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	return client, script
}

func refusal(delay time.Duration) error {
	return ItemErr(&bulkheadv1.ItemError{Code: int32(codes.ResourceExhausted), RetryAfter: durationpb.New(delay)})
}

func TestOnlyNotFoundIsAbsent(t *testing.T) {
	for code := codes.Canceled; code <= codes.Unauthenticated; code++ {
		client, script := serve(t, status.Error(code, "no"))
		_, err := client.Lookup(t.Context(), &bulkheadv1.GetInstanceRequest{})
		if err == nil || errors.Is(err, ErrAbsent) != (code == codes.NotFound) || script.calls.Load() != 1 {
			t.Errorf("%v gave %v after %d calls", code, err, script.calls.Load())
		}
	}
}

func TestRefusalsAreWaitedOut(t *testing.T) {
	const delay = 100 * time.Millisecond
	client, _ := serve(t, refusal(delay), refusal(delay))
	started := time.Now()
	instance, err := client.Lookup(t.Context(), &bulkheadv1.GetInstanceRequest{})
	if instance.GetId() != "i-1" || time.Since(started) < 2*delay {
		t.Errorf("got %v, %v after %v", instance, err, time.Since(started))
	}

	client, _ = serve(t, refusal(delay))
	messages := 0
	err = client.Watch(t.Context(), func(*bulkheadv1.WatchInstancesResponse) error {
		messages++
		return nil
	})
	if err != nil || messages != 2 {
		t.Errorf("got %d messages and %v", messages, err)
	}
}

func TestAWaitPastTheDeadlineIsLeftToTheCaller(t *testing.T) {
	client, _ := serve(t, refusal(time.Hour))
	_, err := client.Lookup(t.Context(), &bulkheadv1.GetInstanceRequest{})
	if delay, _ := RetryAfter(err); delay != time.Hour {
		t.Errorf("got %v, to be repeated after %v", err, delay)
	}
}

func TestBadOptionsNameTheirFault(t *testing.T) {
	for want, options := range map[string]Options{
		"expected unix:PATH":     {Endpoint: "localhost"},
		`"unix:"`:                {Endpoint: "unix:"},
		`"http://localhost:1/x"`: {Endpoint: "http://localhost:1/x"},
		"write https":            {Endpoint: "http://localhost:1", CertFile: "c"},
		"needs a client cert":    {Endpoint: "https://localhost:1"},
		"missing.pem":            {Endpoint: "https://localhost:1", CertFile: "c", KeyFile: "k", CAFile: "missing.pem"},
	} {
		if _, err := New(options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v, which lacks %q", options, err, want)
		}
	}
}
