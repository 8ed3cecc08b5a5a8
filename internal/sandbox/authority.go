package sandbox

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const credentialLife = 365 * 24 * time.Hour

// authority is a sandbox's own certificate authority. Its key never leaves memory.
type authority struct {
	key         *ecdsa.PrivateKey
	certificate *x509.Certificate
	pem         []byte

	caFile, servingCertFile, servingKeyFile, tokenKeyFile string
}

// newAuthority also writes the files that the API server needs into dir.
func newAuthority(dir string) (_ *authority, err error) {
	a := &authority{
		caFile:          filepath.Join(dir, "ca.crt"),
		servingCertFile: filepath.Join(dir, "serving.crt"),
		servingKeyFile:  filepath.Join(dir, "serving.key"),
		tokenKeyFile:    filepath.Join(dir, "token.key"),
	}
	a.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	a.certificate, err = cert.NewSelfSignedCACert(cert.Config{CommonName: "berth-sandbox"}, a.key)
	if err != nil {
		return nil, err
	}
	a.pem, err = cert.EncodeCertificates(a.certificate)
	servingCert, servingKey, servingErr := a.issue(&x509.Certificate{
		Subject:     pkix.Name{CommonName: "kube-apiserver"},
		IPAddresses: []net.IP{net.ParseIP(loopback)},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	})
	tokenKey, tokenErr := keyutil.MakeEllipticPrivateKeyPEM()
	return a, errors.Join(err, servingErr, tokenErr,
		os.WriteFile(a.caFile, a.pem, 0o600),
		os.WriteFile(a.servingCertFile, servingCert, 0o600),
		os.WriteFile(a.servingKeyFile, servingKey, 0o600),
		os.WriteFile(a.tokenKeyFile, tokenKey, 0o600),
	)
}

func (a *authority) issueClient(user string, groups []string) (certPEM, keyPEM []byte, err error) {
	return a.issue(&x509.Certificate{
		Subject:     pkix.Name{CommonName: user, Organization: groups},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
}

func (a *authority) issue(template *x509.Certificate) (certPEM, keyPEM []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template.NotBefore, template.NotAfter = a.certificate.NotBefore, time.Now().Add(credentialLife)
	template.KeyUsage = x509.KeyUsageDigitalSignature
	der, err := x509.CreateCertificate(rand.Reader, template, a.certificate, key.Public(), a.key)
	if err != nil {
		return nil, nil, err
	}
	certPEM, certErr := cert.EncodeCertificates(&x509.Certificate{Raw: der})
	keyPEM, err = keyutil.MarshalPrivateKeyToPEM(key)
	return certPEM, keyPEM, errors.Join(certErr, err)
}
