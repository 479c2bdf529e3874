package register

import (
	"context"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	cloudprovider "k8s.io/cloud-provider"

	"bulkhead.internal/client/bulkheadv1"
)

type ociWithoutClusterID struct {
	bulkheadv1.UnimplementedIdentityServiceServer
}

func (ociWithoutClusterID) GetIdentity(context.Context, *bulkheadv1.GetIdentityRequest) (*bulkheadv1.GetIdentityResponse, error) {
	return &bulkheadv1.GetIdentityResponse{Cloud: "oci"}, nil
}

func TestAConventionalMainFindsTheProviderByName(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	bulkheadv1.RegisterIdentityServiceServer(server, ociWithoutClusterID{})
	go server.Serve(listener)
	defer server.Stop()
	endpoint := "endpoint: unix:" + socket + "\n"

	cloud, err := cloudprovider.GetCloudProvider("bulkhead", strings.NewReader(endpoint))
	if err != nil || cloud == nil || cloud.ProviderName() != "oci" || !cloud.HasClusterID() {
		t.Fatalf("%+v, %v", cloud, err)
	}
	for file, cause := range map[string]string{
		endpoint + "auth: {region: phx}":       `unknown field "auth"`,
		endpoint + "loadBalancers: true":       "makes none on oci",
		endpoint + "missingInstanceGrace: -1s": "negative",
		"endpoint: unix:" + socket + "-gone":   "no such file",
	} {
		cloud, err := cloudprovider.GetCloudProvider("bulkhead", strings.NewReader(file))
		if cloud != nil || err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: %v", file, err)
		}
	}
}

func TestTheConfigIsReadAsEditorsSaveIt(t *testing.T) {
	const clean = "endpoint: https://p:1\nmissingInstanceGrace: 90s\n"
	want := config{Endpoint: "https://p:1"}
	want.MissingInstanceGrace.Duration = 90 * time.Second
	for _, file := range []string{
		clean,
		"\ufeff" + strings.ReplaceAll(clean, "\n", " \r\n"),
		"\xff\xfe" + strings.Join(strings.Split(clean, ""), "\x00") + "\x00",
		`{"endpoint": "https://p:1", "missingInstanceGrace": "1m30s"}`,
	} {
		if got, err := readConfig(strings.NewReader(file)); got != want || err != nil {
			t.Errorf("%q: %+v, %v", file, got, err)
		}
	}
	if got, err := readConfig(nil); got != (config{}) || err != nil {
		t.Errorf("without a file: %+v, %v", got, err)
	}
	if _, err := readConfig(strings.NewReader("[Global]\nZone = us-east-1a\n")); err == nil {
		t.Error("AWS's cloud.conf was taken")
	}
}
