package cloud

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"bulkhead.internal/client"
	"bulkhead.internal/client/bulkheadv1"
)

// The node controller sets labels only once, so those that are on their way are worth a short wait.
const (
	labelPolls        = 10
	labelPollInterval = 200 * time.Millisecond
)

var addressTypes = map[bulkheadv1.AddressType]v1.NodeAddressType{
	bulkheadv1.AddressType_ADDRESS_TYPE_INTERNAL_IP:  v1.NodeInternalIP,
	bulkheadv1.AddressType_ADDRESS_TYPE_EXTERNAL_IP:  v1.NodeExternalIP,
	bulkheadv1.AddressType_ADDRESS_TYPE_INTERNAL_DNS: v1.NodeInternalDNS,
	bulkheadv1.AddressType_ADDRESS_TYPE_EXTERNAL_DNS: v1.NodeExternalDNS,
	bulkheadv1.AddressType_ADDRESS_TYPE_HOSTNAME:     v1.NodeHostName,
}

type instances struct{ *Cloud }

// InstanceExists is false for a terminated instance, and for one that has been absent for the
// grace while the cloud shows others of the cluster. Until then absence is an error, since the
// caller deletes the Node on false.
func (c instances) InstanceExists(ctx context.Context, node *v1.Node) (bool, error) {
	if !c.naming.isJudged(node) {
		return true, nil
	}
	instance, err := c.provider.Lookup(ctx, requestFor(node))
	if errors.Is(err, client.ErrAbsent) {
		return false, c.confirmAbsence(ctx, node, err)
	}
	c.absences.reset(node.UID)
	if err != nil {
		return false, err
	}
	// By name, a terminated instance may be the last holder of a name that a new one now has.
	return !isTerminated(instance) || node.Spec.ProviderID == "", nil
}

func (c instances) confirmAbsence(ctx context.Context, node *v1.Node, absent error) error {
	if unsure := c.checkScopeOf(ctx, node); unsure != nil {
		c.absences.reset(node.UID)
		return fmt.Errorf("%w, %w", absent, unsure)
	}
	seesCluster := func(maxAge time.Duration) (bool, error) { return c.seesCluster(ctx, node, maxAge) }
	stillAbsent := func() bool {
		request := requestFor(node)
		request.MaxAge = durationpb.New(0)
		_, err := c.provider.Lookup(ctx, request)
		return errors.Is(err, client.ErrAbsent)
	}
	if unsure := c.absences.confirm(node, time.Now(), seesCluster, stillAbsent); unsure != nil {
		return fmt.Errorf("%w, %w", absent, unsure)
	}
	return nil
}

// seesCluster lists only the scopes that could hold the Node, so that another's outage holds up nothing.
func (c instances) seesCluster(ctx context.Context, node *v1.Node, maxAge time.Duration) (bool, error) {
	request := &bulkheadv1.ListInstancesRequest{PageSize: 1, MaxAge: durationpb.New(maxAge)}
	if scopes := c.scopesOf(node); len(scopes) > 0 {
		request.Filter = &bulkheadv1.InstanceFilter{Scopes: scopes}
	}
	for {
		page, err := c.provider.ListInstances(ctx, request)
		seen := len(page.GetInstances()) > 0
		if request.PageToken = page.GetNextPageToken(); seen || request.PageToken == "" {
			return seen, err
		}
	}
}

func (c instances) InstanceShutdown(ctx context.Context, node *v1.Node) (bool, error) {
	if !c.naming.isJudged(node) {
		return false, nil
	}
	instance, err := c.provider.Lookup(ctx, requestFor(node))
	return instance.GetState() == bulkheadv1.InstanceState_INSTANCE_STATE_STOPPED, err
}

// InstanceMetadata fails for an instance without an IP address, so that its Node keeps the taint.
// It writes the instance's annotations to the Node itself. For a foreign Node it gives no error:
// nil while the Node has the taint, and otherwise empty metadata.
func (c instances) InstanceMetadata(ctx context.Context, node *v1.Node) (*cloudprovider.InstanceMetadata, error) {
	if c.naming.isForeign(node) {
		// The node controller would take the taint off for empty metadata, and it follows the
		// pointer unchecked for a Node without the taint.
		if isUninitialized(node) {
			return nil, nil
		}
		return &cloudprovider.InstanceMetadata{}, nil
	}
	instance, err := c.instanceToJoin(ctx, node)
	if err != nil {
		// Never cloudprovider.InstanceNotFound, which callers take as proof.
		return nil, err
	}
	if !hasIP(instance) {
		return nil, fmt.Errorf("instance %s has no IP address (%v)", instance.GetId(), instance.GetState())
	}
	if node.Spec.ProviderID != "" || isUninitialized(node) {
		if err := c.annotator.annotate(ctx, node, instance.GetAnnotations()); err != nil {
			return nil, err
		}
	}
	metadata := &cloudprovider.InstanceMetadata{
		ProviderID:       instance.GetProviderId(),
		InstanceType:     instance.GetInstanceType(),
		Zone:             instance.GetZone(),
		Region:           instance.GetRegion(),
		AdditionalLabels: instance.GetLabels(),
	}
	for _, address := range instance.GetAddresses() {
		kind, known := addressTypes[address.GetType()]
		_, labelled := node.Labels[address.GetRequiredNodeLabel()]
		if known && (labelled || address.GetRequiredNodeLabel() == "") {
			metadata.NodeAddresses = append(metadata.NodeAddresses, v1.NodeAddress{Type: kind, Address: address.GetAddress()})
		}
	}
	return metadata, nil
}

func (c instances) instanceToJoin(ctx context.Context, node *v1.Node) (*bulkheadv1.Instance, error) {
	request := requestFor(node)
	if !isUninitialized(node) {
		return c.provider.Lookup(ctx, request)
	}
	request.Priority = bulkheadv1.Priority_PRIORITY_JOINING
	if request.NodeName != "" {
		// Names are reused and a providerID is for ever, so the read must be younger than the Node.
		request.MaxAge = durationpb.New(max(0, time.Since(node.CreationTimestamp.Time)-time.Second))
	}
	instance, err := c.provider.Lookup(ctx, request)
	if err == nil && !hasIP(instance) {
		request.MaxAge = durationpb.New(0)
		instance, err = c.provider.Lookup(ctx, request)
	}
	for polls := 0; instance.GetLabelsPending() && polls < labelPolls; polls++ {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(labelPollInterval):
		}
		instance, err = c.provider.Lookup(ctx, &bulkheadv1.GetInstanceRequest{ProviderId: instance.GetProviderId()})
	}
	return instance, err
}

func requestFor(node *v1.Node) *bulkheadv1.GetInstanceRequest {
	if node.Spec.ProviderID == "" {
		return &bulkheadv1.GetInstanceRequest{NodeName: node.Name}
	}
	return &bulkheadv1.GetInstanceRequest{ProviderId: node.Spec.ProviderID}
}

func isTerminated(instance *bulkheadv1.Instance) bool {
	return instance.GetState() == bulkheadv1.InstanceState_INSTANCE_STATE_TERMINATED
}

func hasIP(instance *bulkheadv1.Instance) bool {
	return slices.ContainsFunc(instance.GetAddresses(), func(address *bulkheadv1.Address) bool {
		kind := addressTypes[address.GetType()]
		return kind == v1.NodeInternalIP || kind == v1.NodeExternalIP
	})
}
