package cloud

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"sync"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"
)

// annotator writes an instance's annotations, for which InstanceMetadata has no field.
type annotator struct {
	// Nil without a Kubernetes client.
	nodes  corev1.NodeInterface
	warned sync.Once
}

// annotate fails only for a joining Node, and only if another try may help: the Node then keeps its
// taint, so that a CSI driver never sees it without them.
func (a *annotator) annotate(ctx context.Context, node *v1.Node, annotations map[string]string) error {
	missing := missingFrom(node, annotations)
	if len(missing) == 0 {
		return nil
	}
	warnOnce := func(why any) {
		a.warned.Do(func() { klog.Warningf("Nodes do not get annotations such as %q: %v", missing, why) })
	}
	if a.nodes == nil {
		warnOnce("there is no Kubernetes client; set Options.Kubernetes or call Initialize")
		return nil
	}
	switch err := a.patch(ctx, node, annotations); {
	case err == nil:
	case apierrors.IsForbidden(err):
		warnOnce(err)
	case isUninitialized(node):
		return fmt.Errorf("cannot annotate node %q: %w", node.Name, err)
	default:
		klog.ErrorS(err, "Cannot annotate a Node", "node", node.Name)
	}
	return nil
}

// patch names the Node's version, so that it overwrites no value and marks no later Node of the name.
func (a *annotator) patch(ctx context.Context, node *v1.Node, annotations map[string]string) error {
	current := node
	return retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
		if current == nil {
			if current, err = a.nodes.Get(ctx, node.Name, metav1.GetOptions{}); err != nil {
				return err
			}
		}
		if current.UID != node.UID {
			return fmt.Errorf("node %q has been replaced", node.Name)
		}
		missing := missingFrom(current, annotations)
		if len(missing) == 0 {
			return nil
		}
		metadata := map[string]any{"resourceVersion": current.ResourceVersion, "annotations": missing}
		patch, err := json.Marshal(map[string]any{"metadata": metadata})
		if err != nil {
			return err
		}
		current = nil
		_, err = a.nodes.Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	})
}

// missingFrom leaves out those that the Node has, whatever their value.
func missingFrom(node *v1.Node, annotations map[string]string) map[string]string {
	missing := maps.Clone(annotations)
	for key := range node.Annotations {
		delete(missing, key)
	}
	return missing
}
