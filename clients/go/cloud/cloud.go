// Package cloud implements cloudprovider.Interface on a Bulkhead provider, so that a controller
// written for k8s.io/cloud-provider shares the provider's inventory and budget.
//
// It leaves foreign Nodes alone and says that an instance is gone by the same rules as
// controller-svc.
package cloud

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	cloudprovider "k8s.io/cloud-provider"

	"bulkhead.internal/client"
	"bulkhead.internal/client/bulkheadv1"
)

// Options may be left at their zero value.
type Options struct {
	// MissingInstanceGrace is how long an instance must stay absent before InstanceExists says
	// that it does not exist. Zero means 5 minutes.
	MissingInstanceGrace time.Duration
	// Kubernetes writes an instance's annotations to its Node, and lists the Nodes before a route
	// is changed. Initialize supplies one too. With neither, no annotation is written, and routes
	// are changed on the word of the informer, which may lag.
	Kubernetes kubernetes.Interface
	// SkipIPv6Routes says that something else routes IPv6 pod CIDRs. Their routes are then
	// reported as present, and never changed.
	SkipIPv6Routes bool
	// LoadBalancers makes LoadBalancer available, so that a cloud-controller-manager starts its
	// service controller. Nothing else may then serve the same Services.
	LoadBalancers bool
}

// Cloud has InstancesV2, Routes and, if asked, LoadBalancer. The last two need SetInformers, which
// a cloud-controller-manager calls by itself.
type Cloud struct {
	provider *client.Client
	identity *bulkheadv1.GetIdentityResponse
	naming   *naming
	// Empty if the provider has one scope.
	scopes   []scope
	absences *absences
	nodes    coreinformers.NodeInformer
	// Nil without a Kubernetes client.
	liveNodes *liveNodes
	annotator annotator
	deletions deletions
	skipsIPv6 bool
	// Nil unless Options.LoadBalancers is set.
	balancers *balancers
}

var (
	_ cloudprovider.Interface    = (*Cloud)(nil)
	_ cloudprovider.InformerUser = (*Cloud)(nil)
)

// New asks the provider which cloud it serves, so the provider must be up.
func New(ctx context.Context, provider *client.Client, options Options) (*Cloud, error) {
	identity, err := provider.GetIdentity(ctx, &bulkheadv1.GetIdentityRequest{})
	if err != nil {
		return nil, fmt.Errorf("cannot ask the provider for its identity: %w", err)
	}
	naming, err := compileNaming(identity.GetNaming())
	if err != nil {
		return nil, err
	}
	grace := cmp.Or(options.MissingInstanceGrace, 5*time.Minute)
	cloud := &Cloud{provider: provider, identity: identity, naming: naming, absences: newAbsences(grace, provider.Epoch)}
	if cloud.scopes, err = compileScopes(identity); err != nil {
		return nil, err
	}
	cloud.skipsIPv6 = options.SkipIPv6Routes
	if options.LoadBalancers {
		if !cloud.can(bulkheadv1.Capability_CAPABILITY_LOAD_BALANCERS) {
			return nil, fmt.Errorf("load balancers were asked for, but provider %s makes none on %s", identity.GetVersion(), identity.GetCloud())
		}
		cloud.balancers = &balancers{Cloud: cloud}
	}
	if options.Kubernetes != nil {
		cloud.annotator.nodes = options.Kubernetes.CoreV1().Nodes()
		cloud.liveNodes = newLiveNodes(options.Kubernetes)
	}
	return cloud, nil
}

// SetInformers must be called before the factory starts.
func (c *Cloud) SetInformers(factory informers.SharedInformerFactory) {
	c.nodes = factory.Core().V1().Nodes()
	c.nodes.Informer()
}

// InstancesV2 is always there.
func (c *Cloud) InstancesV2() (cloudprovider.InstancesV2, bool) { return instances{c}, true }

// Routes is there if the provider's cloud has route tables.
func (c *Cloud) Routes() (cloudprovider.Routes, bool) {
	return routes{c}, c.can(bulkheadv1.Capability_CAPABILITY_IPV4_ROUTES)
}

func (c *Cloud) can(capability bulkheadv1.Capability) bool {
	return slices.Contains(c.identity.GetCapabilities(), capability)
}

// ProviderName is the provider's --cloud-provider.
func (c *Cloud) ProviderName() string { return c.identity.GetCloud() }

// HasClusterID is always true. A cloud-controller-manager asks so as not to run without an ID that
// its cloud needs, and the provider has seen to that before it started.
func (*Cloud) HasClusterID() bool { return true }

// Initialize takes the node and route controllers' clients, unless Options gave one.
func (c *Cloud) Initialize(builder cloudprovider.ControllerClientBuilder, _ <-chan struct{}) {
	if builder == nil {
		return
	}
	if c.annotator.nodes == nil {
		c.annotator.nodes = builder.ClientOrDie("node-controller").CoreV1().Nodes()
	}
	if _, hasRoutes := c.Routes(); hasRoutes && c.liveNodes == nil {
		c.liveNodes = newLiveNodes(builder.ClientOrDie("route-controller"))
	}
}

// LoadBalancer is there if Options.LoadBalancers asked for it.
func (c *Cloud) LoadBalancer() (cloudprovider.LoadBalancer, bool) {
	if c.balancers == nil {
		return nil, false
	}
	return c.balancers, true
}

// Instances is replaced by InstancesV2.
func (*Cloud) Instances() (cloudprovider.Instances, bool) { return nil, false }

// Zones is replaced by InstancesV2.
func (*Cloud) Zones() (cloudprovider.Zones, bool) { return nil, false }

// Clusters is not supported.
func (*Cloud) Clusters() (cloudprovider.Clusters, bool) { return nil, false }
