package client

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// DefaultEndpoint is where a provider listens unless told otherwise.
const DefaultEndpoint = "unix:/run/bulkhead/provider.sock"

// Options say where the provider is. The zero value reaches DefaultEndpoint.
type Options struct {
	// Endpoint is unix:PATH, http://HOST:PORT or https://HOST:PORT. If HOST has several
	// addresses, the first that answers is used.
	Endpoint string
	// CertFile, KeyFile and CAFile are PEM files, all needed for https. The certificate and its
	// key are read again for each new connection.
	CertFile, KeyFile, CAFile string
	// ServerName is the name to expect in the provider's certificate, if it is not HOST.
	ServerName string
	// ClientID names the caller in the provider's metrics and traces.
	ClientID string
	// Timeout bounds each call that is not a stream, waits included. Zero means 30 s.
	Timeout time.Duration
}

// AddFlags registers the flags that controller-svc and bulkheadctl have for these options.
func (o *Options) AddFlags(flags *flag.FlagSet) {
	flags.StringVar(&o.Endpoint, "provider-endpoint", DefaultEndpoint, "unix:PATH, http://HOST:PORT or https://HOST:PORT")
	flags.StringVar(&o.CertFile, "provider-tls-cert", "", "the client certificate for https, in PEM")
	flags.StringVar(&o.KeyFile, "provider-tls-key", "", "the key of that certificate")
	flags.StringVar(&o.CAFile, "provider-tls-ca", "", "the CA of the provider's certificate")
	flags.StringVar(&o.ServerName, "provider-tls-server-name", "", "the name to expect in the provider's certificate")
}

func (o Options) dialSettings() (target string, transport credentials.TransportCredentials, err error) {
	endpoint := cmp.Or(o.Endpoint, DefaultEndpoint)
	scheme, rest, _ := strings.Cut(endpoint, ":")
	address := strings.TrimSuffix(strings.TrimPrefix(rest, "//"), "/")
	host, port, _ := net.SplitHostPort(address)
	isTCP := host != "" && port != "" && !strings.ContainsAny(address, "/@")
	switch {
	case scheme == "https" && isTCP:
		transport, err = o.mutualTLS()
		return "dns:///" + address, transport, err
	case scheme == "http" && isTCP:
		if o.CertFile != "" {
			return "", nil, fmt.Errorf("endpoint %q would not use the TLS files: write https", endpoint)
		}
		return "dns:///" + address, insecure.NewCredentials(), nil
	case scheme == "unix" && address != "":
		return "unix:" + address, insecure.NewCredentials(), nil
	}
	return "", nil, fmt.Errorf("endpoint %q: expected unix:PATH, http://HOST:PORT or https://HOST:PORT", endpoint)
}

func (o Options) mutualTLS() (credentials.TransportCredentials, error) {
	if o.CertFile == "" || o.KeyFile == "" || o.CAFile == "" {
		return nil, errors.New("https needs a client certificate, its key and the provider's CA")
	}
	pem, err := os.ReadFile(o.CAFile)
	if err != nil {
		return nil, fmt.Errorf("cannot read the provider's CA: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no PEM certificate", o.CAFile)
	}
	load := func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(o.CertFile, o.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("cannot use the client certificate %s: %w", o.CertFile, err)
		}
		return &pair, nil
	}
	if _, err := load(nil); err != nil {
		return nil, err
	}
	return credentials.NewTLS(&tls.Config{RootCAs: roots, ServerName: o.ServerName, GetClientCertificate: load}), nil
}
