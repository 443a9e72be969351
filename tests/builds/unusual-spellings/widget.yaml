apiVersion: example.com/v1
kind: Widget
metadata:
  name: a
  annotations: [key, value]
# A comment,
	# and one after a tab.
text: a﻿b
