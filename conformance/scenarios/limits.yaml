limits: {call: 3m}
