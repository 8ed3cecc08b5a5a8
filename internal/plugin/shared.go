package plugin

import (
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/kube/feed"
)

// Shared returns the scheduler's one T, for all its plugins and profiles. The handle's informer factory is the one thing that they
// all get, in any scheduler, and it keeps one informer for each type. So the value rides on an empty informer.
func Shared[T any](handle fwk.Handle, build func() T) T {
	return handle.SharedInformerFactory().InformerFor(&sharedKey[T]{}, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
		// The factory is locked here, and build may need it.
		return sharedValue[T]{feed.NewInformer(&sharedKey[T]{}), sync.OnceValue(build)}
	}).(sharedValue[T]).get()
}

type sharedKey[T any] struct{ metav1.PartialObjectMetadata }

type sharedValue[T any] struct {
	*feed.Informer
	get func() T
}
