package cloud

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"
	cloudproviderapi "k8s.io/cloud-provider/api"
	"k8s.io/klog/v2"

	"bulkhead.internal/client/bulkheadv1"
)

const (
	// The service controller gives its calls no deadline.
	longestSync = 10 * time.Minute
	// For a provider that advises none.
	defaultRetry = 5 * time.Second
)

// balancers is cloudprovider.LoadBalancer.
type balancers struct {
	*Cloud
	turns     turns
	freshness freshness
}

// GetLoadBalancer counts any leftover as a load balancer, since the service controller asks for
// no deletion, and lets the Service go, if there is none.
func (b *balancers) GetLoadBalancer(ctx context.Context, clusterName string, service *v1.Service) (*v1.LoadBalancerStatus, bool, error) {
	turn := b.turns.take(service.UID)
	defer turn.end()
	if isEnding(service) {
		turn.ensured = nil
	}
	listed, err := b.provider.ListLoadBalancers(ctx, &bulkheadv1.ListLoadBalancersRequest{Uids: []string{string(service.UID)}})
	if err != nil {
		return nil, false, err
	}
	for _, balancer := range listed.GetLoadBalancers() {
		if balancer.GetUid() == string(service.UID) {
			return statusOf(balancer.GetAddresses()), true, nil
		}
	}
	left, err := b.provider.DeleteLoadBalancer(ctx, &bulkheadv1.DeleteLoadBalancerRequest{Spec: b.specOf(clusterName, service), DryRun: true})
	switch {
	case err != nil || left.GetGone():
		return nil, false, err
	case len(left.GetChanges()) == 0 && len(left.GetErrors()) > 0:
		return nil, false, errors.New(describe(left.GetErrors()))
	}
	return &v1.LoadBalancerStatus{}, true, nil
}

func (*balancers) GetLoadBalancerName(_ context.Context, _ string, service *v1.Service) string {
	return cloudprovider.DefaultLoadBalancerName(service)
}

func (b *balancers) EnsureLoadBalancer(ctx context.Context, clusterName string, service *v1.Service, nodes []*v1.Node) (*v1.LoadBalancerStatus, error) {
	turn := b.turns.take(service.UID)
	defer turn.end()
	turn.ensured = b.specOf(clusterName, service)
	addresses, err := b.sync(ctx, turn.ensured, nodes)
	switch {
	case err != nil:
		return nil, err
	case len(addresses) == 0:
		return service.Status.LoadBalancer.DeepCopy(), nil
	}
	return statusOf(addresses), nil
}

// UpdateLoadBalancer syncs the spec that was last ensured. The Service that it is given may be
// older, and a sync of that could undo an edit, or make again what has just been deleted.
func (b *balancers) UpdateLoadBalancer(ctx context.Context, _ string, service *v1.Service, nodes []*v1.Node) error {
	turn := b.turns.take(service.UID)
	defer turn.end()
	switch {
	case isEnding(service):
		return nil
	case turn.ensured == nil:
		return errors.New("the load balancer has been deleted, or EnsureLoadBalancer has yet to be called for it")
	}
	_, err := b.sync(ctx, turn.ensured, nodes)
	return err
}

// EnsureLoadBalancerDeleted fails until nothing is left, and so never holds a worker while the
// cloud lets go of something.
func (b *balancers) EnsureLoadBalancerDeleted(ctx context.Context, clusterName string, service *v1.Service) error {
	turn := b.turns.take(service.UID)
	defer turn.end()
	turn.ensured = nil
	spec := b.specOf(clusterName, service)
	result, err := b.provider.DeleteLoadBalancer(ctx, &bulkheadv1.DeleteLoadBalancerRequest{Spec: spec})
	warn(spec, result.GetWarnings())
	switch {
	case err != nil || result.GetGone():
		return err
	case len(result.GetErrors()) > 0:
		return errors.New(describe(result.GetErrors()))
	}
	return later("the cloud has yet to let go of a part of the load balancer", result.GetRetryAfter())
}

func (b *balancers) sync(ctx context.Context, spec *bulkheadv1.LoadBalancerSpec, eligible []*v1.Node) ([]*bulkheadv1.LoadBalancerAddress, error) {
	ctx, cancel := context.WithTimeout(ctx, longestSync)
	defer cancel()
	specs := []*bulkheadv1.LoadBalancerSpec{spec}
	planned, err := b.provider.PlanLoadBalancers(ctx, &bulkheadv1.PlanLoadBalancersRequest{Specs: specs})
	if err != nil {
		return nil, err
	}
	if len(planned.GetPlans()) != 1 {
		return nil, errors.New("the provider's answer holds no plan")
	}
	all, err := b.allNodes()
	if err != nil {
		return nil, err
	}
	nodes := backends(eligible, all, planned.GetPlans()[0].GetNodeLabelKeys(), b.naming)
	epoch := b.provider.Epoch()
	request := &bulkheadv1.SyncLoadBalancersRequest{
		Specs: specs, Nodes: nodes, NoNodes: len(nodes) == 0, MaxAge: durationpb.New(b.freshness.maxAge(epoch)),
	}
	var result *bulkheadv1.SyncLoadBalancersResponse
	err = b.provider.Balance(ctx, request, func(only *bulkheadv1.SyncLoadBalancersResponse) error {
		result = only
		return nil
	})
	if err != nil {
		return nil, err
	}
	if b.provider.Epoch() != epoch {
		return nil, later("another provider answered, and may have gone by old reads", nil)
	}
	warn(spec, result.GetWarnings())
	switch result.GetState() {
	case bulkheadv1.LoadBalancerState_LOAD_BALANCER_STATE_READY:
		return result.GetAddresses(), nil
	case bulkheadv1.LoadBalancerState_LOAD_BALANCER_STATE_NOT_SERVED:
		// The service controller compares it with ==.
		return nil, cloudprovider.ImplementedElsewhere
	case bulkheadv1.LoadBalancerState_LOAD_BALANCER_STATE_FAILED:
		return nil, errors.New(describe(result.GetErrors()))
	}
	return nil, later("the load balancer is not ready yet", result.GetRetryAfter())
}

func later(why string, advised *durationpb.Duration) error {
	return cloudproviderapi.NewRetryError(why, cmp.Or(advised.AsDuration(), defaultRetry))
}

// warn logs, since the interface has no way to pass a warning on.
func warn(spec *bulkheadv1.LoadBalancerSpec, warnings []*bulkheadv1.LoadBalancerProblem) {
	if len(warnings) > 0 {
		klog.Warningf("Service %s/%s: %q", spec.GetNamespace(), spec.GetName(), describe(warnings))
	}
}

func describe(problems []*bulkheadv1.LoadBalancerProblem) string {
	messages := make([]string, len(problems))
	for i, problem := range problems {
		messages[i] = problem.GetMessage()
		if field := problem.GetField(); !strings.Contains(messages[i], field) {
			messages[i] = fmt.Sprintf("%s: %s", field, messages[i])
		}
	}
	return strings.Join(messages, "; ")
}
