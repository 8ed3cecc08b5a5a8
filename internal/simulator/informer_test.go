package simulator

import (
	"strings"
	"testing"

	"k8s.io/client-go/informers"
)

func TestUnfilledInformerFails(t *testing.T) {
	client, err := unpluggedClient()
	if err != nil {
		t.Fatal(err)
	}
	factory := informers.NewSharedInformerFactory(client, 0)
	factory.Core().V1().Secrets().Informer()
	if err := checkFilled(factory); err == nil || !strings.Contains(err.Error(), "Secret") {
		t.Errorf("got %v, want an error that names Secret", err)
	}
}
