// Package register makes Bulkhead a provider of k8s.io/cloud-provider, for --cloud-provider=bulkhead.
// Import it for that effect:
//
//	import _ "bulkhead.internal/client/cloud/register"
//
// It is apart from package cloud because a program that registers a name twice exits.
package register

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudprovider "k8s.io/cloud-provider"
	"sigs.k8s.io/yaml"

	"bulkhead.internal/client"
	"bulkhead.internal/client/cloud"
)

// Name is the value for --cloud-provider.
const Name = "bulkhead"

// config is the file that --cloud-config names. Its fields are those of client.Options and
// cloud.Options.
type config struct {
	Endpoint             string          `json:"endpoint"`
	CertFile             string          `json:"certFile"`
	KeyFile              string          `json:"keyFile"`
	CAFile               string          `json:"caFile"`
	ServerName           string          `json:"serverName"`
	ClientID             string          `json:"clientID"`
	MissingInstanceGrace metav1.Duration `json:"missingInstanceGrace"`
	SkipIPv6Routes       bool            `json:"skipIPv6Routes"`
	LoadBalancers        bool            `json:"loadBalancers"`
}

func init() {
	cloudprovider.RegisterCloudProvider(Name, newCloud)
}

func newCloud(file io.Reader) (cloudprovider.Interface, error) {
	given, err := readConfig(file)
	if err != nil {
		return nil, fmt.Errorf("--cloud-config must be YAML that says where the provider is, not the cloud's own file: %w", err)
	}
	if given.MissingInstanceGrace.Duration < 0 {
		return nil, errors.New("--cloud-config: missingInstanceGrace is negative")
	}
	provider, err := client.New(client.Options{
		Endpoint:   given.Endpoint,
		CertFile:   given.CertFile,
		KeyFile:    given.KeyFile,
		CAFile:     given.CAFile,
		ServerName: given.ServerName,
		ClientID:   cmp.Or(given.ClientID, "cloud-controller-manager"),
	})
	if err != nil {
		return nil, err
	}
	bulkhead, err := cloud.New(context.Background(), provider, cloud.Options{
		MissingInstanceGrace: given.MissingInstanceGrace.Duration,
		SkipIPv6Routes:       given.SkipIPv6Routes,
		LoadBalancers:        given.LoadBalancers,
	})
	if err != nil {
		provider.Close()
		return nil, err
	}
	return bulkhead, nil
}

func readConfig(file io.Reader) (given config, err error) {
	if file == nil {
		return given, nil
	}
	text, err := io.ReadAll(file)
	if err == nil {
		err = yaml.UnmarshalStrict(text, &given)
	}
	return given, err
}
