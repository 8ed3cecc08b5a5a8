package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/internal/text"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

const (
	listsAtOnce = 8
	// metricsTimeout keeps a metrics-server that is itself Pending from holding up the answer to why.
	metricsTimeout = 3 * time.Second
)

type server struct {
	client *kubernetes.Clientset
	// namespace is where to look for what may not be listed everywhere.
	namespace string
}

// FromServer reads a cluster with GET requests alone. What RBAC hides becomes a Gap, and is read from namespace if
// that much is allowed. only limits it to those resources, named as Kind.String names them.
func FromServer(ctx context.Context, config *rest.Config, namespace string, only ...string) (*State, error) {
	config = rest.CopyConfig(config)
	config.QPS = -1 // listsAtOnce bounds the load.
	config.WarningHandler = rest.NoWarnings{}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	info, err := client.ServerVersionWithContext(ctx)
	if apierrors.IsUnauthorized(err) {
		return nil, fmt.Errorf("you must be logged in to the cluster: %w", err)
	}
	if err != nil {
		return nil, fmt.Errorf("can't reach the cluster: %w", err)
	}
	state := New()
	state.Origin, state.Observed, state.ServerVersion = config.Host, true, info.GitVersion
	if emulated := strings.TrimSuffix(info.EmulationMinor, "+"); emulated != "" && emulated != strings.TrimSuffix(info.Minor, "+") {
		state.ServerVersion = fmt.Sprintf("v%s.%s.0", info.EmulationMajor, emulated)
	}

	s := server{client, namespace}
	lists, gaps := make([][]Object, len(Kinds)), make([]*Gap, len(Kinds))
	group, reading := errgroup.WithContext(ctx)
	group.SetLimit(listsAtOnce)
	for i, kind := range Kinds {
		if len(only) == 0 || slices.Contains(only, kind.String()) {
			state.Listed = append(state.Listed, kind.String())
			group.Go(func() (err error) {
				lists[i], gaps[i], err = s.read(reading, kind)
				return err
			})
		}
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	for i, kind := range Kinds {
		for _, object := range lists[i] {
			kube.TrimManagedFields(object)
			object.GetObjectKind().SetGroupVersionKind(kind.GroupVersionKind())
			if kube.ClampQuantities(object) {
				state.Notef("%s", kube.ClampedNote)
			}
			state.Put(object)
		}
		if gaps[i] != nil {
			state.Gaps = append(state.Gaps, *gaps[i])
		}
	}
	if len(only) == 0 {
		state.AddMissingNamespaces()
		state.Berth = findInstallation(state, func(namespace, name string) (*v1.ConfigMap, error) {
			return client.CoreV1().ConfigMaps(namespace).Get(ctx, name, metav1.GetOptions{})
		})
	}
	return state, nil
}

func (s server) read(ctx context.Context, kind *Kind) ([]Object, *Gap, error) {
	if kind.GroupVersionKind().Group == metricsv1beta1.GroupName {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, metricsTimeout)
		defer cancel()
	}
	gap := func(format string, args ...any) *Gap {
		return &Gap{Resource: kind.String(), Text: fmt.Sprintf(format, args...) + ", so " + kind.Loss}
	}
	objects, err := s.list(ctx, kind, metav1.NamespaceAll)
	switch {
	case err == nil && len(objects) == 0 && kind.Name == "NodeMetrics":
		return nil, gap("metrics.k8s.io has no samples yet"), nil
	case err == nil:
		return objects, nil, nil
	case kind.Loss == "":
		return nil, nil, fmt.Errorf("no answer is possible without the %s: %w", kind, err)
	case (apierrors.IsNotFound(err) || apierrors.IsForbidden(err)) && !s.serves(ctx, kind):
		return nil, nil, nil
	case apierrors.IsForbidden(err):
		if objects, err := s.listOwn(ctx, kind); err == nil {
			return objects, gap("you may read %s only in namespace %s", kind, s.namespace), nil
		}
		return nil, gap("you may not list %s", kind), nil
	case kind.GroupVersionKind().Group == metricsv1beta1.GroupName:
		return nil, gap("metrics.k8s.io is not answering"), nil
	default:
		return nil, nil, fmt.Errorf("listing %s: %w", kind, err)
	}
}

// serves asks discovery, because RBAC also forbids a resource that does not exist, and a server that is starting answers
// 404 for one that does.
func (s server) serves(ctx context.Context, kind *Kind) bool {
	served, err := kube.Serves(ctx, s.client.DiscoveryClient, kind.GroupVersionResource())
	return served || err != nil
}

// listOwn reads what a user who is confined to one namespace may.
func (s server) listOwn(ctx context.Context, kind *Kind) ([]Object, error) {
	switch {
	case kind.Namespaced:
		return s.list(ctx, kind, s.namespace)
	case kind.Name == "Namespace":
		own, err := s.client.CoreV1().Namespaces().Get(ctx, s.namespace, metav1.GetOptions{})
		return []Object{own}, err
	default:
		return nil, fmt.Errorf("%s are in no namespace", kind)
	}
}

func (s server) list(ctx context.Context, kind *Kind, namespace string) ([]Object, error) {
	root := "/apis/" + kind.APIVersion
	if kind.APIVersion == "v1" {
		root = "/api/v1"
	} else if group := kind.GroupVersionKind().Group; group == metricsv1beta1.GroupName {
		version, err := kube.PreferredVersion(ctx, s.client.RESTClient(), group)
		if err != nil {
			return nil, err
		}
		root = "/apis/" + version
	}
	request := func() *rest.Request {
		return s.client.CoreV1().RESTClient().Get().AbsPath(root).NamespaceIfScoped(namespace, namespace != "").Resource(kind.Resource)
	}
	if !scheme.Scheme.Recognizes(kind.GroupVersionKind()) {
		data, err := request().SetHeader("Accept", runtime.ContentTypeJSON).Do(ctx).Raw()
		if err != nil {
			return nil, err
		}
		return decodeCustom(kind, data)
	}
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return request().UseProtobufAsDefault().VersionedParams(&options, scheme.ParameterCodec).Do(ctx).Get()
	})
	// List, unlike the pager's EachListItem, starts again if etcd compacts the list between two pages.
	list, _, err := pages.List(ctx, metav1.ListOptions{FieldSelector: kind.FieldSelector})
	if err != nil {
		return nil, err
	}
	items, err := meta.ExtractList(list)
	return text.Map(items, func(item runtime.Object) Object { return item.(Object) }), err
}

// decodeCustom decodes each item by itself, so that a malformed one does not hide the others.
func decodeCustom(kind *Kind, data []byte) ([]Object, error) {
	var list struct{ Items []json.RawMessage }
	if err := json.Unmarshal(data, &list); err != nil {
		return nil, err
	}
	var objects []Object
	for _, item := range list.Items {
		object := kind.Example.DeepCopyObject().(Object)
		if _, isPool := object.(*v1alpha1.DedicatedPool); isPool {
			objects = append(objects, pools.Decode(item))
		} else if json.Unmarshal(item, object) == nil {
			objects = append(objects, object)
		}
	}
	return objects, nil
}
