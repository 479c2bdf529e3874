package cloud

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"bulkhead.internal/client/bulkheadv1"
)

// isEnding tells whether the Service's load balancer is to be deleted.
func isEnding(service *v1.Service) bool {
	return service.DeletionTimestamp != nil || service.Spec.Type != v1.ServiceTypeLoadBalancer
}

// specOf passes the Service's values on as they are, for the provider to judge.
func (c *Cloud) specOf(clusterName string, service *v1.Service) *bulkheadv1.LoadBalancerSpec {
	spec := &bulkheadv1.LoadBalancerSpec{
		Uid:                 string(service.UID),
		Namespace:           service.Namespace,
		Name:                service.Name,
		ClusterName:         clusterName,
		SourceRanges:        sourceRanges(service),
		LocalTraffic:        service.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal,
		HealthCheckNodePort: service.Spec.HealthCheckNodePort,
		RequestedIp:         service.Spec.LoadBalancerIP,
		SessionAffinity:     string(service.Spec.SessionAffinity),
		Annotations:         map[string]string{},
	}
	for _, port := range service.Spec.Ports {
		spec.Ports = append(spec.Ports, &bulkheadv1.ServicePort{
			Name: port.Name, Protocol: string(port.Protocol), Port: port.Port, NodePort: port.NodePort,
		})
	}
	for _, family := range service.Spec.IPFamilies {
		spec.IpFamilies = append(spec.IpFamilies, string(family))
	}
	if policy := service.Spec.IPFamilyPolicy; policy != nil {
		spec.IpFamilyPolicy = string(*policy)
	}
	for key, value := range service.Annotations {
		begins := func(prefix string) bool { return strings.HasPrefix(key, prefix) }
		if slices.ContainsFunc(c.identity.GetLoadBalancerAnnotationPrefixes(), begins) {
			spec.Annotations[key] = value
		}
	}
	return spec
}

func sourceRanges(service *v1.Service) []string {
	ranges := slices.Clone(service.Spec.LoadBalancerSourceRanges)
	if annotated := strings.TrimSpace(service.Annotations[v1.AnnotationLoadBalancerSourceRangesKey]); len(ranges) == 0 && annotated != "" {
		ranges = strings.Split(annotated, ",")
	}
	for i := range ranges {
		ranges[i] = strings.TrimSpace(ranges[i])
	}
	return ranges
}

func statusOf(addresses []*bulkheadv1.LoadBalancerAddress) *v1.LoadBalancerStatus {
	status := &v1.LoadBalancerStatus{}
	for _, address := range addresses {
		ingress := v1.LoadBalancerIngress{Hostname: address.GetHostname(), IP: address.GetIp()}
		if mode := v1.LoadBalancerIPMode(address.GetIpMode()); mode != "" {
			ingress.IPMode = &mode
		}
		status.Ingress = append(status.Ingress, ingress)
	}
	return status
}
