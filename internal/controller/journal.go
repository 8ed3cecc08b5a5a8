package controller

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"berth.dev/berth/internal/rebalance"
)

const (
	journalName = "berth-rebalance"
	journalKey  = "journal.json"
	// maxBackoff is the longest that a workload is left alone, and how long after that its failures are remembered.
	maxBackoff = 24 * time.Hour
)

// journal is what the rebalance loop must remember across a crash or a change of leader. A move is written to it
// before it starts, and the write fails for a leader that has been replaced since it read the journal.
type journal struct {
	Current  *rebalance.Record     `json:"current,omitempty"`
	Backoffs map[types.UID]backoff `json:"backoffs,omitempty"`

	client corev1client.ConfigMapsGetter
	stored *v1.ConfigMap
}

// backoff keeps the loop away from one workload.
type backoff struct {
	// Workload is for people who read the journal.
	Workload string      `json:"workload"`
	Count    int         `json:"count"`
	Until    metav1.Time `json:"until"`
}

// loadJournal reads the journal's ConfigMap, or creates it.
func loadJournal(ctx context.Context, client corev1client.ConfigMapsGetter, namespace string) (*journal, error) {
	stored, err := client.ConfigMaps(namespace).Get(ctx, journalName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		stored = &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: journalName}, Data: map[string]string{journalKey: "{}"}}
		stored, err = client.ConfigMaps(namespace).Create(ctx, stored, metav1.CreateOptions{})
	}
	if apierrors.IsNotFound(err) && namespace != metav1.NamespaceSystem {
		// Run from outside the cluster, the controller may have no namespace of its own.
		return loadJournal(ctx, client, metav1.NamespaceSystem)
	}
	if err != nil {
		return nil, fmt.Errorf("reading ConfigMap %s/%s: %w", namespace, journalName, err)
	}
	j := &journal{client: client, stored: stored}
	if err := json.Unmarshal([]byte(stored.Data[journalKey]), j); err != nil {
		return nil, fmt.Errorf("ConfigMap %s/%s is damaged, and deleting it starts a new one: %w", namespace, journalName, err)
	}
	return j, nil
}

func (j *journal) save(ctx context.Context) error {
	maps.DeleteFunc(j.Backoffs, func(_ types.UID, b backoff) bool { return time.Since(b.Until.Time) > maxBackoff })
	data, err := json.Marshal(j)
	if err != nil {
		return err
	}
	j.stored.Data[journalKey] = string(data)
	stored, err := j.client.ConfigMaps(j.stored.Namespace).Update(ctx, j.stored, metav1.UpdateOptions{})
	if err != nil {
		return fmt.Errorf("writing ConfigMap %s/%s: %w", j.stored.Namespace, journalName, err)
	}
	j.stored = stored
	return nil
}

// backOff leaves a workload alone for twice base, and twice as long each further time. It returns how long.
func (j *journal) backOff(workload v1.ObjectReference, base time.Duration) time.Duration {
	count, delay := j.Backoffs[workload.UID].Count+1, base
	for i := 0; i < count && delay < maxBackoff; i++ {
		delay = min(2*delay, maxBackoff)
	}
	if j.Backoffs == nil {
		j.Backoffs = map[types.UID]backoff{}
	}
	j.Backoffs[workload.UID] = backoff{
		Workload: fmt.Sprintf("%s %s/%s", workload.Kind, workload.Namespace, workload.Name), Count: count, Until: metav1.NewTime(time.Now().Add(delay)),
	}
	return delay
}

// backedOff returns the workloads to leave alone now.
func (j *journal) backedOff() sets.Set[types.UID] {
	workloads := sets.New[types.UID]()
	for uid, b := range j.Backoffs {
		if b.Until.After(time.Now()) {
			workloads.Insert(uid)
		}
	}
	return workloads
}
