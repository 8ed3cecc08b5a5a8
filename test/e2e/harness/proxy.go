package harness

import (
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"berth.dev/berth/test/expect"
)

// BindingFunc stands between the scheduler and the API server, which is next, for each binding.
type BindingFunc func(w http.ResponseWriter, r *http.Request, next http.Handler)

// Proxy is the network between the scheduler and the API server.
type Proxy struct {
	// Flag sends a scheduler through the proxy, with its own account.
	Flag string
	// URL is what the scheduler takes for its server's address.
	URL string

	server *httptest.Server
	cut    atomic.Bool
}

// StartProxy returns a proxy that passes everything on, bindings by way of onBinding if it is not nil.
func (c *Cluster) StartProxy(t testing.TB, onBinding BindingFunc) *Proxy {
	t.Helper()
	target, err := url.Parse(c.Config.Host)
	expect.Must(t, err)
	quiet := log.New(io.Discard, "", 0)
	next := httputil.NewSingleHostReverseProxy(target)
	next.FlushInterval, next.ErrorLog = -1, quiet
	next.Transport, err = rest.TransportFor(rest.AnonymousClientConfig(c.Config))
	expect.Must(t, err)

	p := &Proxy{}
	p.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case p.cut.Load():
			panic(http.ErrAbortHandler)
		case onBinding != nil && strings.HasSuffix(r.URL.Path, "/binding"):
			onBinding(w, r, next)
		default:
			next.ServeHTTP(w, r)
		}
	}))
	p.server.EnableHTTP2, p.server.Config.ErrorLog = true, quiet
	p.server.StartTLS()
	t.Cleanup(func() {
		p.Cut()
		p.server.Close()
	})

	kubeconfig, err := clientcmd.LoadFromFile(c.Account(t, "berth-scheduler").Kubeconfig)
	expect.Must(t, err)
	for _, cluster := range kubeconfig.Clusters {
		cluster.Server = p.server.URL
		cluster.CertificateAuthorityData = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.server.Certificate().Raw})
	}
	path := filepath.Join(t.TempDir(), "kubeconfig")
	expect.Must(t, clientcmd.WriteToFile(*kubeconfig, path))
	p.Flag, p.URL = "--kubeconfig="+path, p.server.URL
	return p
}

// Cut breaks every connection, and every request until Mend.
func (p *Proxy) Cut() {
	p.cut.Store(true)
	p.server.CloseClientConnections()
}

// Mend undoes Cut.
func (p *Proxy) Mend() {
	p.cut.Store(false)
}
