package rebalance

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/kubectl/pkg/drain"
)

const (
	// HeldAnnotation marks a node that is cordoned while room is made on it. Its value names the pod that the room is for.
	HeldAnnotation = "berth.dev/making-room-for"
	// holdManager owns such a cordon by server-side apply. The server then lifts it only if no one else has set it too.
	holdManager    = "berth-room"
	releaseTimeout = 30 * time.Second
)

func isMarkedHeld(node *v1.Node) bool { return metav1.HasAnnotation(node.ObjectMeta, HeldAnnotation) }

// IsHeld reports whether the node's cordon is one that was set to make room. A file that does not show who set what is taken at its word.
func IsHeld(node *v1.Node) bool {
	if !node.Spec.Unschedulable || !isMarkedHeld(node) {
		return false
	}
	own, err := corev1apply.ExtractNode(node, holdManager)
	return err == nil && (own.Annotations == nil || own.Spec != nil)
}

// hold cordons a node for as long as room is made on it. The UID keeps the request from creating a node that has gone.
func (m *Mover) hold(ctx context.Context, node *v1.Node, pod string) error {
	held := corev1apply.Node(node.Name).WithUID(node.UID).WithAnnotations(map[string]string{HeldAnnotation: pod}).WithSpec(corev1apply.NodeSpec().WithUnschedulable(true))
	if _, err := m.Client.CoreV1().Nodes().Apply(ctx, held, metav1.ApplyOptions{FieldManager: holdManager, Force: true}); err != nil {
		return fmt.Errorf("cordoning %s to make room: %w", node.Name, err)
	}
	m.Progress(fmt.Sprintf("cordoned %s while room is made for %s", node.Name, pod))
	return nil
}

// release undoes hold. It goes ahead after an interrupt, and tries again for a while if the server does not answer.
func (m *Mover) release(ctx context.Context, node *v1.Node) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	mayPass := func(err error) bool { return !Refused(err) && !apierrors.IsConflict(err) }
	err := retry.OnError(wait.Backoff{Duration: pollInterval, Factor: 2, Steps: 5}, mayPass, func() error {
		_, err := m.Client.CoreV1().Nodes().Apply(ctx, corev1apply.Node(node.Name).WithUID(node.UID), metav1.ApplyOptions{FieldManager: holdManager})
		return err
	})
	// A conflict means that the node has gone.
	if err != nil && !apierrors.IsConflict(err) {
		return fmt.Errorf("%s may stay cordoned until the next run, or kubectl uncordon: %w", node.Name, err)
	}
	m.Progress("lifted Berth's cordon of " + node.Name)
	return nil
}

// cordon closes a node until someone uncordons it.
func (m *Mover) cordon(ctx context.Context, name string) error {
	node, err := m.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err == nil {
		err = drain.RunCordonOrUncordon(&drain.Helper{Ctx: ctx, Client: m.Client}, node, true)
	}
	if err != nil {
		return fmt.Errorf("cordoning %s: %w", name, err)
	}
	m.Progress("cordoned " + name)
	return nil
}
