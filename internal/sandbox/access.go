package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Access is one identity's way into a cluster.
type Access struct {
	// Config has no rate limit. Copy it before changing it.
	Config *rest.Config
	Client kubernetes.Interface
	// Kubeconfig is the path of a file that lasts until Close.
	Kubeconfig string
}

// User returns access by a client certificate, as any user in any groups.
func (c *Cluster) User(name string, groups ...string) (Access, error) {
	certificate, key, err := c.authority.issueClient(name, groups)
	if err != nil {
		return Access{}, fmt.Errorf("issuing a certificate for %q: %w", name, err)
	}
	return c.access(&clientcmdapi.AuthInfo{ClientCertificateData: certificate, ClientKeyData: key})
}

// ServiceAccount returns access by a real token. It creates the account if need be, and grants it nothing.
func (c *Cluster) ServiceAccount(ctx context.Context, namespace, name string) (Access, error) {
	if err := c.ensure(ctx, namespace, name); err != nil {
		return Access{}, err
	}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(credentialLife.Seconds()))}}
	response, err := c.Client.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, name, request, metav1.CreateOptions{})
	if err != nil {
		return Access{}, fmt.Errorf("requesting a token for %s/%s: %w", namespace, name, err)
	}
	return c.access(&clientcmdapi.AuthInfo{Token: response.Status.Token})
}

func (c *Cluster) access(credentials *clientcmdapi.AuthInfo) (Access, error) {
	const name = "berth-sandbox"
	kubeconfig := clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: "https://" + c.server.address, CertificateAuthorityData: c.authority.pem}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: credentials},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}
	file, err := os.CreateTemp(c.dir, "*.kubeconfig")
	if err != nil {
		return Access{}, err
	}
	if err := errors.Join(file.Close(), clientcmd.WriteToFile(kubeconfig, file.Name())); err != nil {
		return Access{}, err
	}
	config, err := clientcmd.NewDefaultClientConfig(kubeconfig, nil).ClientConfig()
	if err != nil {
		return Access{}, err
	}
	config.QPS = -1
	client, err := kubernetes.NewForConfig(config)
	return Access{Config: config, Client: client, Kubeconfig: file.Name()}, err
}
