# SPDX-License-Identifier: GPL-2.0
#
# make-rpm fills this in, lays the files out, and chooses one of the three packages.

%bcond_with dkms
%bcond_with modules
%bcond_with common

# Stripping would take the signature off a module, and the other steps have nothing to do.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global share /usr/share/ib_ipoib_rs

Name: @PACKAGE@
Version: @VERSION@
Release: 1
License: GPL-2.0-only
Group: System/Kernel
Packager: @PACKAGER@
AutoReqProv: no

%if %{with modules}
Summary: IP over InfiniBand driver in Rust, for one kernel
Requires: ib-ipoib-rs-common >= %{version}
Requires(post): kmod
Requires(postun): ib-ipoib-rs-common, kmod
%else
Requires: bash, coreutils, findutils, grep, kmod, sed, util-linux
Recommends: ethtool, infiniband-diags
%endif

%if %{with common}
Summary: Chooses between the IP over InfiniBand drivers in C and Rust
Conflicts: ib-ipoib-rs-dkms
%endif

%if %{with dkms}
Summary: IP over InfiniBand driver in Rust, as source for DKMS
Conflicts: ib-ipoib-rs-common
Requires: dkms >= 3.2.2, rust >= 1.85, rust-src, (bindgen-cli >= 0.71 or rust-bindgen >= 0.71)
Requires: gawk, gcc, glibc-devel, make, openssl
%endif

%description
ib_ipoib_rs takes the place of the kernel's ib_ipoib, once the admin has run
"ib-ipoib-rs enable". A kernel that cannot have it keeps ib_ipoib.
It has been tested in virtual machines, and never on InfiniBand hardware.

%install
cp -aT %{laid_out} %{buildroot}

%if %{with modules}
%post
[ ! -d /lib/modules/@RELEASE@/kernel ] || /usr/sbin/depmod -a @RELEASE@

%posttrans
%{share}/package-hook installed @RELEASE@

%postun
[ ! -d /lib/modules/@RELEASE@/kernel ] || /usr/sbin/depmod -a @RELEASE@
[ "$1" != 0 ] || %{share}/package-hook refresh @RELEASE@
%endif

%if %{with common}
%posttrans
%{share}/package-hook refresh

%preun
[ "$1" != 0 ] || %{share}/package-hook removing
%endif

%if %{with dkms}
%post
%{share}/dkms-hook install %{version}

%posttrans
%{share}/package-hook installed

%preun
if [ "$1" = 0 ]; then
	%{share}/package-hook removing && %{share}/dkms-hook remove
else
	%{share}/dkms-hook keep %{version}
fi
%endif

%files
%license /usr/share/licenses/%{name}
%doc /usr/share/doc/%{name}
%if %{with modules}
/usr/lib/modules/@RELEASE@/updates/*
%else
/usr/sbin/ib-ipoib-rs
/usr/lib/dracut/modules.d/90ib_ipoib_rs
/usr/share/man/man8/ib-ipoib-rs.8.gz
%{share}
%endif
%if %{with dkms}
/usr/src/ib_ipoib_rs-%{version}
%endif

%changelog
* @DATE@ @PACKAGER@ - @VERSION@-1
- CHANGELOG.md lists the changes.
