package simulator

import (
	"strings"
	"testing"

	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
)

func TestUnfilledInformerFails(t *testing.T) {
	factory := informers.NewSharedInformerFactory(fake.NewClientset(), 0)
	factory.Core().V1().Secrets().Informer()
	if err := checkFilled(factory); err == nil || !strings.Contains(err.Error(), "Secret") {
		t.Errorf("got %v, want an error that names Secret", err)
	}
}
