package cloud

import (
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"

	"bulkhead.internal/client/bulkheadv1"
)

const toBeDeletedTaint = "ToBeDeletedByClusterAutoscaler"

// backends gives every Node its role. The provider takes a Node that is left out for deleted, and
// the service controller names only the eligible ones, from a list that may be older than all.
// Where the two lists disagree, the Node is neither added nor removed.
func backends(eligible, all []*v1.Node, labelKeys []string, naming *naming) []*bulkheadv1.LoadBalancerNode {
	named := make(map[string]*v1.Node, len(eligible))
	for _, node := range eligible {
		named[node.Name] = node
	}
	var nodes []*bulkheadv1.LoadBalancerNode
	for _, node := range all {
		role := bulkheadv1.BackendRole_BACKEND_ROLE_UNSPECIFIED
		switch isNamed, isOut := named[node.Name] != nil, isExcluded(node); {
		case isNamed && !isOut:
			role = bulkheadv1.BackendRole_BACKEND_ROLE_SERVING
		case !isNamed && isOut:
			role = bulkheadv1.BackendRole_BACKEND_ROLE_EXCLUDED
		}
		nodes = append(nodes, backend(node, role, labelKeys, naming))
		delete(named, node.Name)
	}
	// A caller with an informer of its own may be ahead of ours.
	for _, node := range named {
		nodes = append(nodes, backend(node, bulkheadv1.BackendRole_BACKEND_ROLE_SERVING, labelKeys, naming))
	}
	return nodes
}

// isExcluded is the service controller's own test.
func isExcluded(node *v1.Node) bool {
	if value, ok := node.Labels[v1.LabelNodeExcludeBalancers]; ok {
		if excluded, err := strconv.ParseBool(value); excluded || err != nil {
			return true
		}
	}
	isDoomed := func(taint v1.Taint) bool { return taint.Key == toBeDeletedTaint }
	return node.DeletionTimestamp != nil || slices.ContainsFunc(node.Spec.Taints, isDoomed)
}

func backend(node *v1.Node, role bulkheadv1.BackendRole, labelKeys []string, naming *naming) *bulkheadv1.LoadBalancerNode {
	backend := &bulkheadv1.LoadBalancerNode{Name: node.Name, ProviderId: node.Spec.ProviderID, Role: role, Labels: map[string]string{}}
	if naming.isForeign(node) {
		backend.Role = bulkheadv1.BackendRole_BACKEND_ROLE_UNSPECIFIED
	}
	// One padded providerID must not have the whole request refused.
	if len(backend.ProviderId) > maxIDLength {
		backend.Role, backend.ProviderId = bulkheadv1.BackendRole_BACKEND_ROLE_UNSPECIFIED, ""
		if id := naming.instanceID(node.Spec.ProviderID); len(id) <= maxIDLength {
			backend.ProviderId = id
		}
	}
	for _, address := range node.Status.Addresses {
		if address.Type == v1.NodeInternalIP || address.Type == v1.NodeExternalIP {
			backend.Addresses = append(backend.Addresses, address.Address)
		}
	}
	backend.Ready = slices.ContainsFunc(node.Status.Conditions, func(condition v1.NodeCondition) bool {
		return condition.Type == v1.NodeReady && condition.Status == v1.ConditionTrue
	})
	for _, key := range labelKeys {
		if value, ok := node.Labels[key]; ok {
			backend.Labels[key] = value
		}
	}
	return backend
}
