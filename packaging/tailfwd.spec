# `build` runs this on the tree that it has gathered. CentOS 7 reads gzip.
%global _binary_payload w9.gzdio
%global _build_id_links none
%global __os_install_post %{nil}
%global debug_package %{nil}

Name: tailfwd
Version: %{number}
Release: 1
Summary: A log agent that replaces td-agent
License: See the file copyright
Packager: %{maintainer}
Requires: glibc >= 2.17
Requires(post): shadow-utils

%description
It reads Fluentd's configuration, resumes from the same pos files and buffers,
and speaks the forward protocol to the same aggregators.

%install
cp -a %{tree}/. %{buildroot}

%post -f %{scripts}/after-install

%preun -f %{scripts}/before-remove

%files
/usr/bin/tailfwd
/usr/lib/systemd/system/tailfwd.service
%dir /etc/tailfwd
%dir /etc/tailfwd/conf.d
%dir /etc/tailfwd/plugin
%config(noreplace) /etc/tailfwd/tailfwd.conf
%config(noreplace) /etc/logrotate.d/tailfwd
%doc /usr/share/doc/tailfwd
/usr/share/man/man8/tailfwd.8.gz
/usr/share/bash-completion/completions/tailfwd
/usr/share/fish/vendor_completions.d/tailfwd.fish
/usr/share/zsh/site-functions/_tailfwd
