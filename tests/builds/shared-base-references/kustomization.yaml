# Two overlays of one base: each reference must find the copy that was renamed like itself.
namespace: shop
nameSuffix: -v2
resources: [blue, green]
