package cloud

import (
	"context"
	"errors"
	"maps"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	cloudprovider "k8s.io/cloud-provider"
	cloudproviderapi "k8s.io/cloud-provider/api"
)

func tainted(node *v1.Node) *v1.Node {
	node.Spec.Taints = []v1.Taint{{Key: cloudproviderapi.TaintExternalCloudProvider}}
	return node
}

func TestAForeignNodeIsSkippedWithoutAnError(t *testing.T) {
	cloud := instances{&Cloud{naming: testNaming(t)}}
	if metadata, err := cloud.InstanceMetadata(t.Context(), tainted(node("a", "kwok:1"))); metadata != nil || err != nil {
		t.Errorf("with the taint: %v, %v", metadata, err)
	}
	metadata, err := cloud.InstanceMetadata(t.Context(), node("a", "kwok:1"))
	if metadata == nil || len(metadata.NodeAddresses) > 0 || err != nil {
		t.Errorf("without it: %v, %v", metadata, err)
	}
}

type recordingBuilder struct {
	cloudprovider.ControllerClientBuilder
	asked []string
}

func (b *recordingBuilder) ClientOrDie(name string) kubernetes.Interface {
	b.asked = append(b.asked, name)
	return kubernetes.New(nil)
}

func TestAManagerLendsItsNodeControllersClientForAnnotations(t *testing.T) {
	cloud, builder := &Cloud{}, &recordingBuilder{}
	cloud.Initialize(builder, nil)
	if cloud.annotator.nodes == nil || !slices.Equal(builder.asked, []string{"node-controller"}) {
		t.Errorf("asked for %v", builder.asked)
	}
}

// scriptedNodes answers the first patch with an error, and any read with a newer Node.
type scriptedNodes struct {
	corev1.NodeInterface
	first   error
	newer   metav1.ObjectMeta
	patches []string
}

func (s *scriptedNodes) Get(context.Context, string, metav1.GetOptions) (*v1.Node, error) {
	return &v1.Node{ObjectMeta: s.newer}, nil
}

func (s *scriptedNodes) Patch(_ context.Context, _ string, _ types.PatchType, patch []byte, _ metav1.PatchOptions, _ ...string) (*v1.Node, error) {
	if s.patches = append(s.patches, string(patch)); len(s.patches) == 1 {
		return nil, s.first
	}
	return nil, nil
}

func TestAnnotationsOverwriteNothingAndHoldBackOnlyAJoin(t *testing.T) {
	resource, cause := v1.Resource("nodes"), errors.New("no")
	conflict := apierrors.NewConflict(resource, "a", cause)
	const both = `{"metadata":{"annotations":{"a":"1","b":"2"},"resourceVersion":"1"}}`
	for name, test := range map[string]struct {
		nodes         scriptedNodes
		joined, fails bool
		last          string
	}{
		"written": {last: both},
		"set meanwhile": {
			nodes: scriptedNodes{first: conflict, newer: metav1.ObjectMeta{ResourceVersion: "2", Annotations: map[string]string{"a": "theirs", "kept": "theirs"}}},
			last:  `{"metadata":{"annotations":{"b":"2"},"resourceVersion":"2"}}`,
		},
		"replaced meanwhile": {nodes: scriptedNodes{first: conflict, newer: metav1.ObjectMeta{UID: "new"}}, fails: true, last: both},
		"forbidden":          {nodes: scriptedNodes{first: apierrors.NewForbidden(resource, "a", cause)}, last: both},
		"outage":             {nodes: scriptedNodes{first: cause}, fails: true, last: both},
		"outage once joined": {nodes: scriptedNodes{first: cause}, joined: true, last: both},
	} {
		target := node("a", "x://m1")
		target.ResourceVersion, target.Annotations = "1", map[string]string{"kept": "theirs"}
		if !test.joined {
			tainted(target)
		}
		err := (&annotator{nodes: &test.nodes}).annotate(t.Context(), target, map[string]string{"a": "1", "b": "2", "kept": "3"})
		if last := test.nodes.patches[len(test.nodes.patches)-1]; (err != nil) != test.fails || last != test.last {
			t.Errorf("%s: %v, after %s", name, err, last)
		}
		if !maps.Equal(target.Annotations, map[string]string{"kept": "theirs"}) {
			t.Errorf("%s: the caller's Node was changed", name)
		}
	}
	if err := new(annotator).annotate(t.Context(), tainted(node("a", "")), map[string]string{"a": "1"}); err != nil {
		t.Errorf("without a client: %v", err)
	}
}
