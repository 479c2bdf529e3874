package cloud

import (
	"fmt"
	"regexp"
	"slices"

	v1 "k8s.io/api/core/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"bulkhead.internal/client/bulkheadv1"
)

const (
	simulatedKey = "kwok.x-k8s.io/node"
	ignoreLabel  = "bulkhead.internal/ignore"
)

// naming tells this cloud's Nodes from foreign ones, without a call.
type naming struct {
	providerIDs []*regexp.Regexp
	nodeNames   []*regexp.Regexp
	regions     []string
}

func compileNaming(given *bulkheadv1.Naming) (*naming, error) {
	patterns := slices.Concat(given.GetProviderIdPatterns(), given.GetNodeNamePatterns())
	compiled := make([]*regexp.Regexp, len(patterns))
	for i, pattern := range patterns {
		var err error
		if compiled[i], err = regexp.Compile(pattern); err != nil {
			return nil, fmt.Errorf("the provider's naming: %w", err)
		}
	}
	split := len(given.GetProviderIdPatterns())
	return &naming{providerIDs: compiled[:split], nodeNames: compiled[split:], regions: given.GetRegions()}, nil
}

// instanceID is empty for a providerID that is not of this cloud and region.
func (n *naming) instanceID(providerID string) string {
	for _, pattern := range n.providerIDs {
		match := pattern.FindStringSubmatch(providerID)
		if match == nil {
			continue
		}
		group := func(name string) string {
			if index := pattern.SubexpIndex(name); index >= 0 {
				return match[index]
			}
			return ""
		}
		if region := group("region"); region != "" && !slices.Contains(n.regions, region) {
			return ""
		}
		return group("id")
	}
	return ""
}

func (n *naming) isForeign(node *v1.Node) bool {
	return node.Labels[simulatedKey] == "fake" || node.Annotations[simulatedKey] == "fake" ||
		node.Labels[ignoreLabel] == "true" ||
		node.Spec.ProviderID != "" && n.instanceID(node.Spec.ProviderID) == ""
}

// isJudged tells whether the cloud's answer about a Node says anything about its machine.
func (n *naming) isJudged(node *v1.Node) bool {
	return !n.isForeign(node) && (node.Spec.ProviderID != "" || isUninitialized(node) && n.givesOut(node.Name))
}

func (n *naming) givesOut(name string) bool {
	return slices.ContainsFunc(n.nodeNames, func(pattern *regexp.Regexp) bool { return pattern.MatchString(name) })
}

func isUninitialized(node *v1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint v1.Taint) bool {
		return taint.Key == cloudproviderapi.TaintExternalCloudProvider
	})
}
